"""The primitives that read and write at positions which a tensor gives.

Both check every position before they touch anything. Where positions repeat, writes happen in
logical order: the last one wins, and accumulation runs from first to last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import Buffer, Plan, Value
from evenflame._codegen.records import record
from evenflame._codegen.scalars import UNSIGNED_OF_SIZE
from evenflame._codegen.symbolic import typical
from evenflame._core import devices, dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tangents import linear_jvp, transposed_vjp
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import indexed
from evenflame._kernels.copy import copy
from evenflame._ops.arithmetic import plus
from evenflame._ops.eager import is_eager
from evenflame._ops.selection import larger, smaller
from evenflame._ops.unplanned import are_unwatched
from evenflame._ops.views import axes_beside, replaced

_RAISE_INDEX_ERROR = (
    "index",
    "index_put",
    "index_select",
    "index_copy",
    "index_add",
    "index_fill",
    "embedding",
    "take",
)
_FEW = 8
_COUNT_FROM_THE_END = ("index", "index_put", "index_fill", "take", "put", "take_along_dim")


def out_of_range(caller: str, dim: int, size: int) -> Callable[[int], Exception]:
    def error(position: int) -> Exception:
        kind: Callable[[str], Exception] = IndexError if caller in _RAISE_INDEX_ERROR else RuntimeError
        return kind(f"{caller}: index {position} is out of bounds for dimension {dim} with size {size}.")

    return error


def _positions(plan: Plan, caller: str, index: Buffer, dim: int, size: int) -> Buffer:
    error = out_of_range(caller, dim, size)
    return indexed.checked_positions(plan, index, size, error, wraps=caller in _COUNT_FROM_THE_END)


def _check_index(caller: str, index: TensorType) -> None:
    if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel:
        raise RuntimeError(f"{caller}: the index must be int64 or int32, but got {index.dtype}.")


def _check_lined_up(caller: str, x: TensorType, dim: int, index: TensorType) -> None:
    _check_index(caller, index)
    if index.ndim != x.ndim or replaced(index.shape, dim) != replaced(x.shape, dim):
        raise RuntimeError(f"{caller}: the index {index} does not line up with {x} beside dimension {dim}.")


def _as_bits(buffer: Buffer) -> Buffer:
    return buffer.bits_as(UNSIGNED_OF_SIZE[buffer.element.size])


@record
class CheckedIndex(Primitive):
    """An index into dimension `dim` of `size`, checked, as int64 positions that are not negative."""

    caller: str
    dim: int
    size: int
    can_fail = True

    def infer(self, index: TensorType) -> TensorType:
        _check_index(self.caller, index)
        return index.new(dtype=dtypes.int64)

    def lower(self, plan: Plan, index: Buffer, *, out: Buffer) -> None:
        copy(plan, _positions(plan, self.caller, index, self.dim, self.size), out)

    def independent_dims(self, index: TensorType) -> list[Axis]:
        return axes_beside(index.ndim, index.ndim)

    def lifted(self, size: int) -> Primitive:
        return self


@record
class Gather(Primitive):
    """`out[i, j, k] = x[i, index[i, j, k], k]`, for `dim` = 1. `caller` decides how bad indices are reported."""

    caller: str
    dim: int
    saved_operands = (1,)
    can_fail = True
    is_linear = True

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        _check_lined_up(self.caller, x, self.dim, index)
        return x.new(index.shape)

    def lower(self, plan: Plan, x: Buffer, index: Buffer, *, out: Buffer) -> None:
        positions = _positions(plan, self.caller, index, self.dim, x.shape[self.dim])
        indexed.gather(plan, _as_bits(x), self.dim, positions, _as_bits(out))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, None]:
        x, index = call.operands
        return Scatter(self.caller, self.dim, "sum")(grad.new_zeros(()).expand(x.shape), index, grad), None

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)

    def independent_dims(self, x: TensorType, index: TensorType) -> list[Axis]:
        return [*axes_beside(x.ndim, self.dim, operands=2), Axis((None, self.dim), (self.dim,))]


def _replace(old: Value, new: Value) -> Value:
    return new


def _multiply(old: Value, new: Value) -> Value:
    return old * new


_COMBINE = {"replace": _replace, "sum": plus, "prod": _multiply, "amax": larger, "amin": smaller}


def _copy_places(plan: Plan, source: Buffer, target: Buffer, dim: int, positions: Buffer) -> None:
    listed, converted = (plan.temporary(x.element, positions.shape) for x in (source, target))
    indexed.gather(plan, _as_bits(source), dim, positions, _as_bits(listed))
    copy(plan, listed, converted)
    indexed.scatter(plan, _as_bits(target), dim, positions, _as_bits(converted), _replace)


@record
class Scatter(Primitive):
    """`x` with `source[i, j, k]` combined into `[i, index[i, j, k], k]` for each j in turn, for `dim` = 1."""

    caller: str
    dim: int
    combine: str
    can_fail = True

    def infer(self, x: TensorType, index: TensorType, source: TensorType) -> TensorType:
        _check_lined_up(self.caller, x, self.dim, index)
        if source.dtype is not x.dtype or source.shape != index.shape:
            raise RuntimeError(f"{self.caller}: expected a source of {x.new(index.shape)}, but got {source}.")
        return x.in_format(devices.preserve_format)

    def lower(self, plan: Plan, x: Buffer, index: Buffer, source: Buffer, *, out: Buffer) -> None:
        positions = _positions(plan, self.caller, index, self.dim, x.shape[self.dim])
        working = x.element if self.combine == "replace" else x.element.computed
        total = out if out.element is working else plan.temporary(working, out.shape)
        if total is not out and x == out and _FEW * typical(source.numel) < typical(x.numel):
            # Only the places that are named are widened, and rounded again.
            _copy_places(plan, x, total, self.dim, positions)
            indexed.scatter(plan, total, self.dim, positions, source, _COMBINE[self.combine])
            return _copy_places(plan, total, out, self.dim, positions)
        copy(plan, x, total)
        if self.combine == "replace":
            indexed.scatter(plan, _as_bits(total), self.dim, positions, _as_bits(source), _replace)
        else:
            indexed.scatter(plan, total, self.dim, positions, source, _COMBINE[self.combine])
        copy(plan, total, out)

    def overwritable(self, count: int) -> tuple[int]:
        return (0,)

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return ((1,), ()) if self.combine in ("replace", "sum") else ((0, 1, 2), (0,))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        x, index, source = call.operands
        if self.combine == "sum":
            return grad, None, self._read(grad, index) if call.needs[2] else None
        if self.combine == "replace":
            kept = self(grad, index, grad.new_zeros(()).expand(index.shape)) if call.needs[0] else None
            return kept, None, ops.where(self._wins(x, index), self._read(grad, index), 0) if call.needs[2] else None
        for_x, for_source = (self._factor_grads if self.combine == "prod" else self._extreme_grads)(
            grad, x, index, source, call.outputs[0]
        )
        return for_x, None, for_source

    def jvp(self, call: Call, *tangents: Tensor | None) -> Any:
        return (linear_jvp if self.combine in ("replace", "sum") else transposed_vjp)(self, call, tangents)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)

    def _read(self, x: Tensor, index: Tensor) -> Tensor:
        return Gather(self.caller, self.dim)(x, index)

    def _with(self, combine: str) -> Scatter:
        return Scatter(self.caller, self.dim, combine)

    def _wins(self, x: TensorType, index: Tensor) -> Tensor:
        """Which writes survive. One that was overwritten has no effect, and so no gradient."""
        for dim, (size, stride) in enumerate(zip(index.shape, index.stride(), strict=True)):
            if dim != self.dim and stride == 0 and size > 1:
                index = index.narrow(dim, 0, 1)
        length = index.shape[self.dim]
        turns = ops.arange(length, device=index.device).view(replaced([1] * x.ndim, self.dim, length))
        shape = replaced(index.shape, self.dim, x.shape[self.dim])
        if is_eager(index) and are_unwatched(
            [index]
        ):  # Only the places that are written are read, so the others need no value.
            board = turns.new_empty(shape)
            self(board, index, turns.expand(index.shape), out=board)
        else:
            board = self(turns.new_zeros(()).expand(shape), index, turns.expand(index.shape))
        return self._read(board, index) == turns

    def _extreme_grads(
        self, grad: Tensor, x: Tensor, index: Tensor, source: Tensor, result: Tensor
    ) -> tuple[Tensor, Tensor]:
        x_wins, source_wins = (x == result).to(grad.dtype), (source == self._read(result, index)).to(grad.dtype)
        share = grad / self._with("sum")(x_wins, index, source_wins)
        return share * x_wins, self._read(share, index) * source_wins

    def _factor_grads(
        self, grad: Tensor, x: Tensor, index: Tensor, source: Tensor, result: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Zeros are counted apart, since the product of the other factors cannot be had by dividing by one.
        is_zero = source == 0
        nonzero = source.masked_fill(is_zero, 1)
        zeros = self._read(self._with("sum")(ops.zeros_like(x), index, is_zero.to(x.dtype)), index)
        others = self._read(grad * self(x, index, nonzero), index) / nonzero
        for_source = others.masked_fill(zeros > is_zero, 0)
        if source._may_be_differentiated():
            # Where just one of the other factors is zero, so is the gradient, but it moves with that factor.
            vanishing = source.masked_fill(~is_zero, 0)
            other_zero = self._read(self._with("sum")(ops.zeros_like(x), index, vanishing), index) - vanishing
            for_source = ops.where(zeros - is_zero.to(x.dtype) == 1, others * other_zero, for_source)
        return grad * self(ops.ones_like(x), index, source), for_source

    def independent_dims(self, x: TensorType, index: TensorType, source: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, self.dim, operands=3)
