"""Operators that copy elements into a new arrangement."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import devices, dtypes
from evenflame._core.graph import Call
from evenflame._core.native import remembered
from evenflame._core.operators import function, method, operator, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import as_sizes, wrap_dim, wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels.copy import copy
from evenflame._ops import long_lists
from evenflame._ops.long_lists import Concatenation
from evenflame._ops.unplanned import are_unwatched
from evenflame._ops.views import Split, axes_beside, replaced, reshaped_result

_MOST_JOINED_AT_ONCE = 1024
_type_of = attrgetter("_type")


@record
class Concat(Primitive):
    dim: int
    spaces_rows = True
    is_linear = True

    def infer(self, *parts: TensorType) -> TensorType:
        first = parts[0]
        dim, others, distinct, lengths = self.dim, replaced(first.shape, self.dim), dict.fromkeys(parts), {}
        for part in distinct:
            shape = tuple(part.shape)
            if part is not first and (part.ndim != first.ndim or shape[:dim] + shape[dim + 1 :] != others):
                raise RuntimeError(
                    f"cat: sizes must match except in dimension {dim}, but tensor 0 has shape "
                    f"{list(first.shape)} and tensor {parts.index(part)} has {list(shape)}."
                )
            lengths[part] = shape[dim]
        result = first.with_size(self.dim, sum(map(lengths.__getitem__, parts)))
        return result.in_order(channels_last_order(first.ndim)) if all(x.is_channels_last for x in distinct) else result

    def lower(self, plan: Plan, *parts: Buffer, out: Buffer) -> None:
        start = 0
        for part in parts:
            copy(plan, part, out.narrow(self.dim, start, part.shape[self.dim]))
            start += part.shape[self.dim]

    def draft(self, operands: Sequence[TensorType], inferred: TensorType, destinations: Any) -> Concatenation | None:
        return None if destinations else Concatenation.of(operands, self.dim, inferred)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, ...]:
        return Split(self.dim, tuple(part.shape[self.dim] for part in call.operands))(grad)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)

    def independent_dims(self, *parts: TensorType) -> list[Axis]:
        return axes_beside(parts[0].ndim, self.dim, operands=len(parts))


@record
class Flip(Primitive):
    dims: tuple[int, ...]
    is_linear = True

    def infer(self, x: TensorType) -> TensorType:
        return x.in_format(devices.preserve_format)

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        strides = [-stride if dim in self.dims else stride for dim, stride in enumerate(x.strides)]
        copy(plan, x.strided(x.shape, strides, sum((x.shape[dim] - 1) * x.strides[dim] for dim in self.dims)), out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (self(grad),)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dims=tuple(dim + 1 for dim in self.dims))

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return [Axis((dim,), (dim,)) for dim in range(x.ndim) if dim not in self.dims]


def _check_list(name: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, (tuple, list)) or not all(issubclass(kind, Tensor) for kind in set(map(type, tensors))):
        raise TypeError(f"{name}: expected a tuple or list of tensors.")
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(f"{name}: expected a non-empty list of tensors.")


@remembered
def _joining(dim: int, *parts: TensorType) -> tuple[Concat, dtypes.dtype, bool]:
    """For the distinct types of a list: the primitive, the common dtype, and whether all parts go to it as they are."""
    if any(x.ndim == 0 for x in parts):
        raise RuntimeError("cat: zero-dimensional tensors cannot be concatenated. Use stack.")
    kinds = dict.fromkeys([x.dtype for x in parts])
    kept = [x for x in parts if _counts(x)]
    concat = Concat(wrap_dim("cat", dim, kept[0].ndim) if kept else 0)
    return concat, functools.reduce(dtypes.promote_types, kinds), len(kinds) == 1 and len(kept) in (0, len(parts))


def _counts(part: TensorType) -> bool:
    return part.ndim > 1 or part.shape != (0,)


@operator(method=False, aliases=["concat", "concatenate"])
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. An empty vector joins with anything.

    Args:
        tensors: their shapes must agree beside `dim`.
        dim: the dimension along which their sizes add up.

    Example:
        >>> ef.cat([ef.zeros(2, 3), ef.zeros(2, 5)], dim=1).shape
        torch.Size([2, 8])
    """
    _check_list("cat", tensors)
    if are_unwatched(tensors) and (joined := long_lists.cat(tensors, dim)) is not None:
        return joined
    concat, dtype, are_ready = _joining(dim, *dict.fromkeys(map(_type_of, tensors)))
    parts = tensors if are_ready else [x.to(dtype) for x in [x for x in tensors if _counts(x._type)] or tensors]
    while len(parts) > _MOST_JOINED_AT_ONCE:
        parts = [concat(*parts[at : at + _MOST_JOINED_AT_ONCE]) for at in range(0, len(parts), _MOST_JOINED_AT_ONCE)]
    return concat(*parts)


@function
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join equally shaped tensors along a new dimension.

    Args:
        dim: where the new dimension goes.

    Example:
        >>> ef.stack([ef.zeros(2, 3)] * 5, dim=1).shape
        torch.Size([2, 5, 3])
    """
    _check_list("stack", tensors)
    shape = tensors[0].shape
    if odd := [list(x.shape) for x in dict.fromkeys(map(_type_of, tensors)) if x.shape != shape]:
        raise RuntimeError(f"stack: every tensor must have the same shape, but got {list(shape)} and {odd[0]}.")
    dim = wrap_dim("stack", dim, len(shape) + 1)
    if are_unwatched(tensors) and (joined := long_lists.stack(tensors, dim)) is not None:
        return joined
    if dim < len(shape) and (len(shape) > 1 or shape != (0,)):
        # Joined as they are, which saves a view of each.
        return reshaped_result(cat(tensors, dim), replaced(shape, dim, len(tensors), shape[dim])).contiguous()
    return cat([x.unsqueeze(dim) for x in tensors], dim).contiguous()


@function
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, or anything larger along its second dimension."""
    _check_list("hstack", tensors)
    return cat(ops.atleast_1d(tensors), int(tensors[0].ndim > 1))


@operator(method=False, aliases=["row_stack"])
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first dimension, taking vectors as rows."""
    _check_list("vstack", tensors)
    return cat(ops.atleast_2d(tensors))


@function
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension."""
    _check_list("dstack", tensors)
    return cat(ops.atleast_3d(tensors), 2)


@function
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, taking vectors as columns."""
    _check_list("column_stack", tensors)
    return cat([x.reshape(x.numel(), 1) if x.ndim < 2 else x for x in tensors], 1)


@operator
def flip(input: Tensor, *which: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reverse the order along some dimensions.

    Example:
        >>> ef.arange(4).flip(0)
        tensor([3, 2, 1, 0])
    """
    return Flip(wrap_dims("flip", as_sizes(which, dims), input.ndim))(input)


@operator
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ()) -> Tensor:
    """Move elements on along `dims`, those that fall off the end coming round. Without `dims`, as if flat.

    Args:
        shifts: how far, for each of `dims`.

    Example:
        >>> ef.arange(4).roll(1)
        tensor([3, 0, 1, 2])
    """
    steps, along = as_sizes([shifts]), as_sizes([() if dims is None else dims])
    if not along and len(steps) == 1:
        return roll(input.flatten(), steps, 0).view(input.shape)
    if len(steps) != len(along) or not steps:
        raise RuntimeError(f"roll: shifts {list(steps)} and dims {list(along)} must be equally long.")
    for step, dim in zip(steps, along, strict=True):
        size = input.size(dim)
        moved = step % (size or 1)
        input = Concat(dim % input.ndim)(*reversed(input.split([size - moved, moved], dim)))
    return input


@method
def repeat(self: Tensor, *given: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """Return whole copies side by side: so many along each dimension.

    Example:
        >>> ef.tensor([1, 2]).repeat(2, 2)
        tensor([[1, 2, 1, 2],
                [1, 2, 1, 2]])
    """
    counts = as_sizes(given, repeats)
    if len(counts) < self.ndim or any(count < 0 for count in counts):
        raise RuntimeError(
            f"repeat: shape {list(self.shape)} needs a count for each dimension, but got {list(counts)}."
        )
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + tuple(self.shape), strict=True))
    copies = self.view([n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return copies.clone(memory_format=devices.contiguous_format).view([count * size for count, size in pairs])


@operator
def tile(input: Tensor, *counts: Any, dims: Sequence[int] | None = None) -> Tensor:
    """As `repeat`, with missing leading counts taken as 1.

    Example:
        >>> ef.arange(2).tile(2, 3)
        tensor([[0, 1, 0, 1, 0, 1],
                [0, 1, 0, 1, 0, 1]])
    """
    given = as_sizes(counts, dims)
    return repeat(input, (1,) * (input.ndim - len(given)) + given)


@function
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Expand each vector along the others' dimensions. With "xy", the first two dimensions are swapped.

    Args:
        indexing: "ij" or "xy".

    Example:
        >>> rows, columns = ef.meshgrid(ef.arange(2), ef.arange(3), indexing="ij")
        >>> columns
        tensor([[0, 1, 2],
                [0, 1, 2]])
    """
    vectors = list(tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors)
    _check_list("meshgrid", vectors)
    if indexing not in (None, "ij", "xy") or any(x.ndim > 1 or x.dtype is not vectors[0].dtype for x in vectors):
        raise RuntimeError("meshgrid: expected vectors of one dtype, and indexing 'ij' or 'xy'.")
    shape = [x.numel() for x in vectors]
    grids = [x.reshape(replaced([1] * len(shape), at, x.numel())).expand(shape) for at, x in enumerate(vectors)]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(grids) > 1 else grid for grid in grids)
