"""The kernels that are compiled for each arithmetic: the tile, and what feeds it."""
