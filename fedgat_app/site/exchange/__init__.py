"""Mail between sites: the boundary that they share, and the embeddings that cross it."""
