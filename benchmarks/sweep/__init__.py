"""Every public operator beside PyTorch, on shapes and layouts that nobody tuned for: `python -m benchmarks.sweep`."""
