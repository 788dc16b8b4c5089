"""The networks. Pure torch and PyG: no files, no Flower."""
