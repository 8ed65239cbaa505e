"""`x[...]`: basic indices make views, and tensors and lists gather."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.symbolic import all_known_equal, known_equal
from evenflame._codegen.symbolic import as_index as as_int
from evenflame._core import dtypes
from evenflame._core.modes import modes
from evenflame._core.native import remembered
from evenflame._core.operators import decomposed, method, operator, ops
from evenflame._core.primitive import View
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType
from evenflame._ops import direct_views
from evenflame._ops.conversion import check_fits
from evenflame._ops.direct_gathers import looked_up
from evenflame._ops.gathering import CheckedIndex, Gather, Scatter
from evenflame._ops.nonzero import chosen_rows, nonzero
from evenflame._ops.scattering import spread
from evenflame._ops.slicing import slicing
from evenflame._ops.views import Reshape, Select, replaced, reshaped_result, strides_as

_WHOLE = slice(None)
_BASIC = frozenset((int, slice, NoneType, EllipsisType))
_OTHER_INTEGERS = (dtypes.int8, dtypes.int16, dtypes.uint16, dtypes.uint32, dtypes.uint64)
_ONE_FOR_EACH_DIMENSION = (NoneType, EllipsisType, slice, list, tuple, range, np.ndarray, Tensor)
_LONGEST_LIST_AS_TUPLE = 31


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (dtypes.bool, dtypes.uint8)


def _as_item(item: Any) -> Any:
    """Any index but None, `...` and a slice, as an int or a tensor."""
    if isinstance(item, (bool, np.bool_, list, tuple, range, np.ndarray)):
        item = ops.tensor(item, device="cpu")
        is_position = item.dtype in _OTHER_INTEGERS or not (item.numel() or _is_mask(item))
        item = item.long() if is_position else item
    if isinstance(item, Tensor):
        if item.dtype in _OTHER_INTEGERS and not item.ndim:
            return as_int(item)
        if item.dtype not in (dtypes.int64, dtypes.int32, dtypes.bool, dtypes.uint8):
            raise IndexError(f"tensors used as indices must be int64, int32 or bool, but got {item.dtype}.")
        return item if item.ndim or _is_mask(item) or item.is_meta else as_int(item)
    if not hasattr(item, "__index__"):
        raise IndexError(
            f"an index must be an integer, slice, None, ..., list or tensor, but got {type(item).__name__}."
        )
    return as_int(item)


@remembered
def _basic_views(x: TensorType, *items: Any) -> tuple[list[View], list[int]]:
    """The views that apply the basic indices, and the dimension of their result where each tensor index starts.

    A tensor index is given as a tuple of the number of dimensions that it uses.
    """
    used = sum(item[0] if type(item) is tuple else item is not None and item is not ... for item in items)
    if used > x.ndim:
        raise IndexError(f"too many indices for a tensor of dimension {x.ndim}: {used} were given.")
    views: list[View] = []
    shape, starts, dim, skipped = list(x.shape), [], 0, x.ndim - used
    for item in items:
        if item is ...:
            dim, skipped = dim + skipped, 0
            continue
        if isinstance(item, int):
            views.append(Select(dim, item))
            del shape[dim]
            continue
        if item is None or item == (0,):
            shape.insert(dim, 1)
            views.append(Reshape(tuple(shape)))
        if type(item) is tuple:
            starts.append(dim)
        elif item is not None and not (item.start is item.stop is item.step is None):
            views.append(part := slicing(shape[dim], dim, item))
            shape[dim] = part.length
        dim += max(item[0], 1) if type(item) is tuple else 1
    return views, starts


def _stands_for_tuple(key: Any) -> bool:
    """By NumPy's old rule, a short list that holds more than plain numbers has an index for each dimension."""
    if not isinstance(key, list) or len(key) > _LONGEST_LIST_AS_TUPLE:
        return False
    return any(isinstance(item, _ONE_FOR_EACH_DIMENSION) for item in key)


def _apply_basic(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic indices give, and the tensor indices by the dimension of it where each starts."""
    items, tensors = [], []
    for item in key if isinstance(key, tuple) or _stands_for_tuple(key) else (key,):
        if type(item) not in _BASIC and isinstance(item := _as_item(item), Tensor):
            used = item.ndim if _is_mask(item) else 1
            tensors.append(item if used else item.view(1))
            item = (used,)
        items.append(item)
    views, starts = _basic_views(x._type, *items)
    for view in views:
        x = view(x)
    return x, dict(zip(starts, tensors, strict=True)) if tensors else {}


def _check_mask_shape(x: Tensor, dim: int, mask: Tensor) -> None:
    if mask._type.shape != tuple(x._type.shape)[dim : dim + mask._type.ndim]:
        raise IndexError(f"a mask of shape {list(mask.shape)} does not match {list(x.shape)} at dimension {dim}.")


def _merged(x: Tensor, first: int, count: int) -> tuple[Tensor, Sequence[int], bool]:
    """`x` with `count` dimensions as one, how far along it each of them steps, and whether it is a view."""
    sizes, strides = x.shape[first : first + count], x._type.strides[first : first + count]
    shape = (*x.shape[:first], math.prod(sizes), *x.shape[first + count :])
    if count == 1 or strides_as(x._type, shape) is not None:
        return x.flatten(first, first + count - 1), contiguous_strides(sizes), True
    stack = modes.stack
    if x._may_be_differentiated() or stack.tracer or stack.transforms or x._type.place is not CPU or 0 in strides:
        return x.flatten(first, first + count - 1), contiguous_strides(sizes), False
    # A window on all the memory that they span saves a copy of the whole tensor for the sake of a few elements.
    length = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    outer = (*x._type.strides[:first], 1, *x._type.strides[first + count :])
    return x.as_strided(replaced(shape, first, length), outer), strides, True


class _Selection:
    """Tensor indices as one list of positions along one dimension of a rearranged `x`."""

    def __init__(self, caller: str, x: Tensor, tensors: dict[int, Tensor]) -> None:
        (dim, mask), *others = tensors.items()
        if not others and _is_mask(mask) and mask.ndim > 1:
            # One position for each element that is chosen is cheaper to find and to follow than an index for each dim.
            _check_mask_shape(x, dim, mask)
            self.dim, self.arranged, self.merged = dim, x, x.flatten(dim, dim + mask.ndim - 1)
            self.is_view = strides_as(x._type, tuple(self.merged.shape)) is not None
            (positions,) = mask.flatten().nonzero(as_tuple=True)
            self.shape = replaced(self.merged.shape, dim, positions.shape[0])
            self.positions = spread(caller, positions, self.merged, dim)
            return
        indices: dict[int, Tensor] = {}
        for dim, index in tensors.items():
            if _is_mask(index):
                _check_mask_shape(x, dim, index)
            indices.update(enumerate(index.nonzero(as_tuple=True) if _is_mask(index) else [index], dim))
        dims = list(indices)
        try:
            index_shape = broadcast_shape(caller, *(index.shape for index in indices.values()))
        except RuntimeError as error:
            raise IndexError(str(error)) from None

        # Indexed dimensions that are apart go to the front, as in NumPy.
        self.dim = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        places = range(self.dim, self.dim + len(dims))
        self.arranged = x if dims == list(places) else x.movedim(dims, places)
        self.merged, steps, self.is_view = _merged(self.arranged, self.dim, len(dims))
        self.shape = (*self.merged.shape[: self.dim], *index_shape, *self.merged.shape[self.dim + 1 :])

        positions = indices[dims[0]]
        if len(dims) > 1:
            *outer, positions = (CheckedIndex(caller, dim, x.shape[dim])(indices[dim]) for dim in dims)
            positions = positions if known_equal(steps[-1], 1) else positions * steps[-1]
            for index, step in zip(outer, steps, strict=False):
                positions = positions.add(index, alpha=step)
        self.positions = spread(caller, positions.reshape(math.prod(index_shape)), self.merged, self.dim)


@method
def __getitem__(self: Tensor, key: Any) -> Tensor:
    if type(key) is Tensor and key._type.dtype is dtypes.bool and 0 < key._type.ndim <= self._type.ndim:
        _check_mask_shape(self, 0, key)
        if (rows := chosen_rows(self, key)) is not None:
            return rows
        return self.flatten(0, key.ndim - 1)[key.flatten().nonzero(as_tuple=True)[0]]
    if type(key) is Tensor or (type(key) is tuple and len(key) == 2 and type(key[0]) is type(key[1]) is Tensor):
        if (rows := looked_up(self, *((key,) if type(key) is Tensor else key))) is not None:
            return rows
    elif direct_views.is_unwatched(self) and (view := direct_views.indexed(self, key)) is not None:
        return view
    if type(key) is int and self._type.ndim:
        return Select(0, key)(self)
    if type(key) is list and key and set(map(type, key)) == {int}:
        return self[ops.tensor(key, device="cpu")]
    x, tensors = _apply_basic(self, key)
    if not tensors:
        return x.view(x.shape) if x is self else x
    (dim, index), *others = tensors.items()
    if not others and not _is_mask(index):
        rows = Gather("index", dim)(x, spread("index", index.flatten(), x, dim))
        return rows if index.ndim == 1 else reshaped_result(rows, replaced(x.shape, dim, *index.shape))
    chosen = _Selection("index", x, tensors)
    return reshaped_result(Gather("index", chosen.dim)(chosen.merged, chosen.positions), chosen.shape)


def _expanded(values: Tensor, shape: Sequence[int]) -> Tensor:
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0]
    return values if values.shape == tuple(shape) else values.expand(shape)


def _put(x: Tensor, tensors: dict[int, Tensor], values: Tensor, accumulate: bool) -> None:
    if values.dtype is not x.dtype and values.ndim:
        raise RuntimeError(f"index_put: the values are {values.dtype}, but the tensor is {x.dtype}.")
    (dim, mask), *others = tensors.items()
    if _is_mask(mask) and not others and values.numel() == 1 and not accumulate:
        _check_mask_shape(x, dim, mask)
        x.masked_fill_(mask.bool().view(*mask.shape, *[1] * (x.ndim - dim - mask.ndim)), values.view(()))
        return
    chosen = _Selection("index_put", x, tensors)
    source = _expanded(values.to(x.dtype), chosen.shape).reshape(chosen.positions.shape)
    scatter = Scatter("index_put", chosen.dim, "sum" if accumulate else "replace")
    if chosen.is_view:
        scatter(chosen.merged, chosen.positions, source, out=chosen.merged)
    else:
        chosen.arranged.copy_(scatter(chosen.merged, chosen.positions, source).reshape(chosen.arranged.shape))


@method
def __setitem__(self: Tensor, key: Any, value: Any) -> None:
    view = direct_views.indexed(self, key) if direct_views.is_unwatched(self) else None
    x, tensors = _apply_basic(self, key) if view is None else (view, {})
    if not isinstance(value, (Tensor, int, float, complex, np.generic, np.ndarray)):
        raise TypeError(f"cannot assign a {type(value).__name__} to a tensor. Convert it with tensor().")
    check_fits("index_put", value, x.dtype)
    if isinstance(value, np.ndarray):
        value = ops.tensor(value, dtype=x.dtype)
    if tensors:
        _put(x, tensors, value if isinstance(value, Tensor) else x.new_full((), value), accumulate=False)
    else:
        x.copy_(_expanded(value, x.shape) if isinstance(value, Tensor) else value)


@operator
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """Do `input[indices] = values`, or add them in order. Of equal indices the last wins."""
    key = tuple(_WHOLE if x is None else x if x.ndim or _is_mask(x) else x.view(1) for x in indices)
    x, tensors = _apply_basic(input, key)
    if not tensors:
        raise RuntimeError("index_put: at least one index must be given.")
    _put(x, tensors, values, accumulate)
    return input


@operator
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """Return a copy of `input` after `index_put_`."""
    return index_put_(input.clone(), indices, values, accumulate)


def _broadcast_mask(name: str, input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: the mask must be a bool tensor, but got {mask.dtype}.")
    return (input, mask) if all_known_equal(input.shape, mask.shape) else ops.broadcast_tensors(input, mask)


@operator
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Return the elements where `mask` holds, as a vector.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.masked_select(x > 3)
        tensor([5., 4., 6.])
    """
    input, mask = _broadcast_mask("masked_select", input, mask)
    return input[mask] if input.ndim else input.flatten()[mask.flatten()]


@operator(in_place=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Put `source`'s elements, in order, where `mask` holds."""
    input, mask = _broadcast_mask("masked_scatter", input, mask)
    (places,) = nonzero(mask.flatten(), as_tuple=True)
    if places.numel() > source.numel():
        raise RuntimeError(
            f"masked_scatter: the mask has {places.numel()} places, but the source only {source.numel()}."
        )
    return _put_first(input, places, source)


@decomposed
def _put_first(input: Tensor, places: Tensor, source: Tensor) -> Tensor:
    return input.put(places, source.flatten()[: places.numel()])
