"""For operators that have a quicker way to the same bits, which only a plain eager call can take."""

from __future__ import annotations

from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU

_MOST_PASSES = 64
_FEWEST_IN_A_PASS = 1024


def is_eager(*tensors: Tensor) -> bool:
    """Whether the tensors' values are at hand, and no graph or transform would keep a choice that is made from them."""
    stack = modes.stack
    return stack.tracer is None and not stack.transforms and all(x._type.place is CPU for x in tensors)


def adds_in_place(terms: Tensor, count: int) -> bool:
    """Whether to add up overlapping windows in `count` passes of `add_`, where a scatter would go element by element.

    A scatter sums 16-bit floats in float32, and a pass would round each time.
    """
    if not is_eager(terms) or terms._may_be_differentiated() or terms.itemsize < 4:
        return False
    return 0 < count <= _MOST_PASSES and terms.numel() >= count * _FEWEST_IN_A_PASS
