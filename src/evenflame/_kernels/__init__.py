"""One generator for each family of kernels, on plain buffers."""
