"""The primitives that give another window on the same memory."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from evenflame._codegen.builder import Buffer, Number, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import all_known_equal, known_equal, sym_max, sym_min
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive, View
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels.copy import copy
from evenflame._ops.eager import adds_in_place
from evenflame._ops.pointwise import aligned, broadcast_axes, type_of


def replaced(items: Sequence[Any], at: int, *new: Any) -> tuple[Any, ...]:
    """`items` with the one at `at` replaced by any number of others."""
    plain = tuple(items)  # Slicing a `Size` takes a Python call.
    return (*plain[:at], *new, *plain[at + 1 :])


def axes_beside(ndim: int, dim: int, *, operands: int = 1, outputs: int = 1, removed: bool = False) -> list[Axis]:
    """Every dimension but `dim`, for a primitive that works along that one and, if `removed`, drops it."""
    kept = (at for at in range(ndim) if at != dim)
    return [Axis((at,) * operands, (at - (removed and at > dim),) * outputs) for at in kept]


@functools.lru_cache(maxsize=4096)
def strides_as(
    x: TensorType, shape: tuple[int, ...], equal: Callable[[int, int], bool] = known_equal
) -> tuple[int, ...] | None:
    """The strides that show `x`'s elements in the same order with another shape, if there are any.

    For symbolic sizes the default finds those that are right at every size, and records no condition.
    """
    if x.is_contiguous or equal(x.numel, 0):
        return x.strides if all_known_equal(shape, x.shape) else x.new(shape).strides
    runs: list[tuple[int, int]] = []  # The length and step of each run of evenly spaced elements, outermost first.
    for size, stride in zip(x.shape, x.strides, strict=True):
        if not equal(size, 1):
            is_joined = bool(runs) and equal(runs[-1][1], size * stride)
            runs.append((size * runs.pop()[0] if is_joined else size, stride))
    strides: list[int] = []
    (length, step), covered = runs.pop() if runs else (1, 1), 1
    for size in reversed(shape):
        if runs and not equal(size, 1) and equal(covered, length):
            (length, step), covered = runs.pop(), 1
        strides.append(step * covered)
        covered *= size
    return None if runs else tuple(reversed(strides))


@record
class Reshape(View):
    shape: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if math.prod(self.shape) != x.numel:
            raise RuntimeError(f"view: shape {list(self.shape)} is invalid for input of size {x.numel}.")
        if x.is_contiguous and len(self.shape) != x.ndim:
            return x.new(self.shape)
        if (strides := strides_as(x, self.shape)) is None:
            strides = strides_as(x, self.shape, operator.eq)
        if strides is None:
            raise RuntimeError(
                f"view: shape {list(self.shape)} is not compatible with the input's shape {list(x.shape)} and "
                f"strides {list(x.strides)}. Use reshape, which copies when it must."
            )
        return x.strided(self.shape, strides)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (grad.reshape(call.operands[0].shape),)

    def jvp(self, call: Call, tangent: Tensor) -> Tensor:
        return tangent.reshape(self.shape)

    def lifted(self, size: int) -> Primitive:
        return Reshape((size, *self.shape))

    def independent_dims(self, x: TensorType) -> list[Axis]:
        """The dimensions that come through whole, with the same elements before and after them."""

        def landmarks(shape: Sequence[int]) -> dict[tuple[int, int], int]:
            return {(math.prod(shape[:dim]), size): dim for dim, size in enumerate(shape)}

        after = landmarks(self.shape)
        return [Axis((dim,), (after[mark],)) for mark, dim in landmarks(x.shape).items() if mark in after]

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        return Reshape(tuple(shape))


def reshaped_result(fresh: Tensor, shape: Sequence[int]) -> Tensor:
    """A tensor that takes over the memory of one which nothing else refers to, and so is nobody's view."""
    return Primitive.__call__(Reshape(tuple(shape)), fresh)


@record
class Permute(View):
    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.order) != list(range(x.ndim)):
            raise RuntimeError(f"permute: {list(self.order)} is not an order of the dimensions of {x}.")
        return x.strided(map(tuple(x.shape).__getitem__, self.order), map(x.strides.__getitem__, self.order))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (Permute(tuple(map(self.order.index, range(len(self.order)))))(grad),)

    def lifted(self, size: int) -> Primitive:
        return Permute((0, *(dim + 1 for dim in self.order)))

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return [Axis((source,), (dim,)) for dim, source in enumerate(self.order)]


@record
class Expand(View):
    shape: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        added = len(self.shape) - x.ndim
        pairs = zip(x.shape, self.shape[added:], strict=True)
        if added < 0 or not all(known_equal(old, 1) or old == new or old == 1 for old, new in pairs):
            raise RuntimeError(
                f"expand: shape {list(x.shape)} does not expand to {list(self.shape)}: only 1s can grow."
            )
        kept = zip(x.shape, self.shape[added:], x.strides, strict=True)
        steps = (
            stride if (known_equal(new, 1) if known_equal(old, 1) else old == new) else 0 for old, new, stride in kept
        )
        return x.strided(self.shape, (*[0] * added, *steps))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (grad,)

    def batching_rule(self, size: int, mapped: Sequence[bool], x: TensorType) -> Callable[..., Any]:
        expand, ndim = Expand((size, *self.shape)), len(self.shape)
        return lambda slices: expand(aligned(slices, ndim))

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return [Axis(axis.operands[:1], axis.outputs) for axis in broadcast_axes([x, x.new(self.shape)])]

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        return Expand(tuple(shape))


class Part(View):
    """A view that shows some elements, each at most once."""

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (Surround(self, tuple(call.operands[0].shape))(grad, 0),)


@record
class Slice(Part):
    dim: int
    start: int
    length: int
    step: int = 1

    def infer(self, x: TensorType) -> TensorType:
        last = self.start + (self.length - 1) * self.step
        if self.start < 0 or self.step < 1 or self.length < 0 or (last >= x.shape[self.dim] and self.length):
            raise RuntimeError(f"narrow: {self.length} elements from {self.start} exceed dimension {self.dim} of {x}.")
        stride = x.strides[self.dim] * (self.step if self.step == 1 or self.length > 1 else 1)
        return x.strided(replaced(x.shape, self.dim, self.length), replaced(x.strides, self.dim, stride))

    def offsets(self, x: TensorType) -> list[int]:
        return [self.start * x.strides[self.dim]]

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, self.dim)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)


@record
class Select(Part):
    dim: int
    index: int

    def infer(self, x: TensorType) -> TensorType:
        if not -(size := x.shape[self.dim]) <= self.index < size:
            raise IndexError(f"index {self.index} is out of bounds for dimension {self.dim} with size {size}.")
        return x.strided(replaced(x.shape, self.dim), replaced(x.strides, self.dim))

    def offsets(self, x: TensorType) -> list[int]:
        return [(self.index + x.shape[self.dim] if self.index < 0 else self.index) * x.strides[self.dim]]

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, self.dim, removed=True)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)


@record
class Diagonal(Part):
    offset: int
    rows: int
    columns: int

    def infer(self, x: TensorType) -> TensorType:
        if self.rows == self.columns:
            raise RuntimeError(f"diagonal: the two dimensions must differ, but both are {self.rows}.")
        rows, columns = x.shape[self.rows] + sym_min(self.offset, 0), x.shape[self.columns] - sym_max(self.offset, 0)
        length = sym_max(0, sym_min(rows, columns))
        others = [dim for dim in range(x.ndim) if dim not in (self.rows, self.columns)]
        stride = x.strides[self.rows] + x.strides[self.columns]
        return x.strided((*(x.shape[dim] for dim in others), length), (*(x.strides[dim] for dim in others), stride))

    def offsets(self, x: TensorType) -> list[int]:
        return [self.offset * x.strides[self.columns] if self.offset > 0 else -self.offset * x.strides[self.rows]]

    def independent_dims(self, x: TensorType) -> list[Axis]:
        others = (dim for dim in range(x.ndim) if dim not in (self.rows, self.columns))
        return [Axis((dim,), (at,)) for at, dim in enumerate(others)]

    def lifted(self, size: int) -> Primitive:
        return replace(self, rows=self.rows + 1, columns=self.columns + 1)


@record
class Surround(Primitive):
    """The tensor of `shape` whose `view` is the first operand, with the second everywhere else."""

    view: Part
    shape: tuple[int, ...]

    def infer(self, x: TensorType, filling: TensorType) -> TensorType:
        if self.view.infer(whole := x.new(self.shape)).shape != x.shape:
            raise RuntimeError(f"{self.view} of {whole} does not have the shape of {x}.")
        return whole

    def lower(self, plan: Plan, x: Buffer, filling: Number, *, out: Buffer) -> None:
        whole = type_of(out)
        window, (skip,) = self.view.infer(whole), self.view.offsets(whole) or (0,)
        copy(plan, filling, out)
        copy(plan, x, out.strided(window.shape, window.strides, skip))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, None]:
        return self.view(grad), None

    def jvp(self, call: Call, tangent: Tensor, of_filling: None) -> Tensor:
        return self(tangent, 0)

    def lifted(self, size: int) -> Primitive:
        return Surround(cast(Part, self.view.lifted(size)), (size, *self.shape))

    def independent_dims(self, x: TensorType, filling: TensorType) -> list[Axis]:
        forward = self.view.independent_dims(x.new(self.shape))
        return [Axis((cut, None), (whole,)) for (whole,), (cut,) in forward if whole is not None]

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        return Surround(self.view, tuple(shape))


@record
class Split(View):
    """Consecutive pieces. One primitive, so that their gradients are joined once and not summed."""

    dim: int
    sizes: tuple[int, ...]

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        if sum(self.sizes) != x.shape[self.dim] or any(size < 0 for size in self.sizes):
            raise RuntimeError(f"split: sizes {list(self.sizes)} must add up to dimension {self.dim} of {x}.")
        before, after = tuple(x.shape[: self.dim]), tuple(x.shape[self.dim + 1 :])
        return tuple([x.strided((*before, size, *after), x.strides) for size in self.sizes])

    def offsets(self, x: TensorType) -> list[int]:
        step = x.strides[self.dim]
        return [start * step for start in itertools.accumulate(self.sizes[:-1], initial=0)]

    def vjp(self, call: Call, *grads: Tensor | None) -> tuple[Tensor]:
        some = next(grad for grad in grads if grad is not None)
        pieces = [
            some.new_zeros(out.shape) if grad is None else grad for grad, out in zip(grads, call.outputs, strict=True)
        ]
        return (ops.cat(pieces, self.dim),)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, self.dim, outputs=len(self.sizes))


@record
class Windows(View):
    """Sliding windows along `dim`, as a new last dimension."""

    dim: int
    size: int
    step: int

    def infer(self, x: TensorType) -> TensorType:
        if not 0 <= self.size <= x.shape[self.dim] or self.step < 1:
            raise RuntimeError(
                f"unfold: no windows of {self.size}, {self.step} apart, fit dimension {self.dim} of {x}."
            )
        count, stride = (x.shape[self.dim] - self.size) // self.step + 1, x.strides[self.dim]
        shape, strides = replaced(x.shape, self.dim, count), replaced(x.strides, self.dim, stride * self.step)
        return x.strided((*shape, self.size), (*strides, stride))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        shape = call.operands[0].shape
        if adds_in_place(grad, self.size):
            total = grad.new_zeros(shape)
            # An element lies later in each earlier window, so this adds in the order of the windows, as below.
            for windows, part in reversed(list(zip(self(total).unbind(-1), grad.unbind(-1), strict=True))):
                windows.add_(part)
            return (total,)
        sources = Windows(0, self.size, self.step)(ops.arange(shape[self.dim], device=grad.device)).flatten()
        listed = grad.movedim(-1, self.dim + 1).flatten(self.dim, self.dim + 1)
        return (grad.new_zeros(shape).index_add(self.dim, sources, listed),)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, self.dim)


@record
class AsStrided(View):
    """Any window on the storage, starting `skip` elements after the operand does."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    skip: int

    def infer(self, x: TensorType) -> TensorType:
        return x.strided(self.shape, self.strides)

    def offsets(self, x: TensorType) -> list[int]:
        return [self.skip]

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        x, window, before = call.operands[0], call.outputs[0], max(-self.skip, 0)
        size = before + max(x.extent, window.extent + self.skip * x.dtype.itemsize) // x.dtype.itemsize
        places = ops.arange(size, device=grad.device, dtype=dtypes.int64)

        def totals(type: TensorType, skip: int, values: Tensor) -> Tensor:
            visited = AsStrided(tuple(type.shape), type.strides, before + skip)(places).flatten()
            return grad.new_zeros(size).index_add(0, visited, values.flatten())

        in_memory = totals(window, self.skip, grad)
        if not x.is_dense:
            # Elements of the operand that share a place share its gradient too.
            in_memory = in_memory / totals(x, 0, grad.new_ones(x.shape)).clamp_min(1)
        return (AsStrided(tuple(x.shape), x.strides, before)(in_memory),)

    def batching_rule(self, size: int, mapped: Sequence[bool], x: TensorType) -> Callable[..., Any]:
        return lambda slices: AsStrided((size, *self.shape), (slices.stride(0), *self.strides), self.skip)(slices)


@record
class Detach(View):
    differentiable = False

    def infer(self, x: TensorType) -> TensorType:
        return x

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return broadcast_axes([x])

    def lifted(self, size: int) -> Primitive:
        return self


@record
class Reinterpret(View):
    """The same bytes as another element type. If its size differs, so does the last dimension's."""

    dtype: DType
    differentiable = False

    def infer(self, x: TensorType) -> TensorType:
        old, new = x.dtype.itemsize, self.dtype.itemsize
        if old == new:
            return x.changed(self.dtype)
        if not x.ndim or x.strides[-1] != 1 or any(n * old % new for n in (x.shape[-1], *x.strides[:-1])):
            raise RuntimeError(f"view: the rows of {x}, with strides {list(x.strides)}, are not whole {self.dtype}s.")
        shape, strides = (*x.shape[:-1], x.shape[-1] * old // new), (*(n * old // new for n in x.strides[:-1]), 1)
        return tensor_type(self.dtype, shape, strides, x.place)

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, x.ndim if x.dtype.itemsize == self.dtype.itemsize else x.ndim - 1)

    def lifted(self, size: int) -> Primitive:
        return self
