"""For operators that have a quicker way to the same bits, which only a plain eager call can take."""

from __future__ import annotations

from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU


def is_eager(*tensors: Tensor) -> bool:
    """Whether the tensors' values are at hand, and no graph or transform would keep a choice that is made from them."""
    stack = modes.stack
    return stack.tracer is None and not stack.transforms and all(x._type.place is CPU for x in tensors)
