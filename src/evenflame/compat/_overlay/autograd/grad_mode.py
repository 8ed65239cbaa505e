import contextlib

from evenflame._core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled", "set_multithreading_enabled"]


class set_multithreading_enabled(contextlib.nullcontext, contextlib.ContextDecorator):
    """Change nothing: a backward pass always runs on the thread that starts it."""

    def __init__(self, mode: bool) -> None:
        super().__init__()
