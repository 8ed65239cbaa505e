"""PyTorch's private names around symbolic tracing."""
