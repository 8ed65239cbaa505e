"""The parent of PyTorch's quantization package."""
