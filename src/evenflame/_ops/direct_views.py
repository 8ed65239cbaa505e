"""Views that no interpreter or gradient will follow, made without a plan.

A loop over a data set takes each row once, and planning that view would cost ten times as much as making it.
"""

from __future__ import annotations

from typing import Any

from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import CPU, TensorType, tensor_type

_PLAIN_ENDS = {int, type(None)}


def is_unwatched(x: Tensor) -> bool:
    """Whether a view of `x` may bypass the dispatch point."""
    base = x._base
    is_tracked = x._requires_grad or (base is not None and base._node is not None)
    return not is_tracked and modes.stack is EMPTY and type(x._storage) is Storage and x._type.place is CPU


def _view(x: Tensor, type: TensorType, offset: int) -> Tensor:
    view = make_tensor(x._storage, offset, type)
    view._counter, view._base = x._counter, x if x._base is None else x._base
    return view


def indexed(x: Tensor, key: Any) -> Tensor | None:
    """`x[key]` for integers that are in range and plain slices that leave something out. None for anything else."""
    whole = x._type
    shape, strides, skip, dim = [*whole.shape], [*whole.strides], 0, 0
    items = key if type(key) is tuple else (key,)
    if not 0 < len(items) <= whole.ndim:
        return None
    has_skipped = False
    for item in items:
        if type(item) is int:
            size = shape.pop(dim)
            if not -size <= item < size:
                return None
            skip += (item + size if item < 0 else item) * strides.pop(dim)
        elif type(item) is slice and {type(item.start), type(item.stop)} <= _PLAIN_ENDS and item.step is None:
            start, stop, _ = item.indices(shape[dim])
            shape[dim], skip = max(stop - start, 0), skip + start * strides[dim]
            dim += 1
        elif item is ... and not has_skipped:
            dim, has_skipped = dim + whole.ndim + 1 - len(items), True
        else:
            return None
    part = tensor_type(whole.dtype, shape, strides)
    return None if part is whole else _view(x, part, x._offset + skip * whole.dtype.itemsize)


def unbound(x: Tensor, dim: int, row: TensorType) -> tuple[Tensor, ...]:
    step = x._type.strides[dim] * row.dtype.itemsize
    return tuple([_view(x, row, x._offset + at * step) for at in range(x._type.shape[dim])])
