"""What PyTorch Geometric's tracer reaches for, which PyTorch's module merely imports."""

import functools
from collections.abc import Callable
from typing import Any

__all__ = ["ScriptObject", "compatibility", "functools"]


class ScriptObject:
    """Nothing is one, since there is no TorchScript."""


def compatibility(is_backward_compatible: bool) -> Callable[[Any], Any]:
    """On PyTorch this adds a note to a docstring."""
    return lambda marked: marked
