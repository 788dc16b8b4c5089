"""Own trees against the federation against pooled rows, over a grid of settings and seeds."""
