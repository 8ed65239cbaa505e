"""Distances between all pairs of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan, Value, select
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import function, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import distances as kernels
from evenflame._kernels.triangles import copy_above_diagonal
from evenflame._ops.eager import is_eager
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.reductions.base import check_floating


def _quotient_or_zero(x: Value, divisor: Value) -> Value:
    return select(divisor == 0, 0, x / divisor)


_OVER_NONZERO: Pointwise = Pointwise(
    "over_nonzero",
    _quotient_or_zero,
    lambda grad, divisor: _OVER_NONZERO(grad, divisor),
    lambda grad, divisor, result: _OVER_NONZERO(-grad * result, divisor),
)


def _power(size: Tensor, exponent: float) -> Tensor:
    """It is 0 where `size` is, and so is its gradient."""
    at_zero = size == 0
    return size.masked_fill(at_zero, 1).pow(exponent).masked_fill(at_zero, 0)


@record
class _OfPairs(Primitive):
    """The first two operands are matrices of one width, and all operands have the same batch dimensions."""

    p: float

    def _pairs(self, x: TensorType, others: TensorType) -> TensorType:
        fits = x.ndim == others.ndim >= 2 and x.shape[:-2] == others.shape[:-2] and x.shape[-1] == others.shape[-1]
        if not fits or x.dtype is not others.dtype or x.dtype not in (dtypes.float32, dtypes.float64):
            raise RuntimeError(f"cdist: expected matrices of one width and dtype, but got {x} and {others}.")
        return x.new((*x.shape[:-1], others.shape[-2]))

    def independent_dims(self, x: TensorType, *operands: TensorType | None) -> list[Axis]:
        def cut(dim: int, of_others: int | None) -> Axis:
            return Axis((dim, of_others, *(dim if y else None for y in operands[1:])), (dim,))

        return [*(cut(dim, dim) for dim in range(x.ndim - 2)), cut(x.ndim - 2, None)]

    def lifted(self, size: int) -> Primitive:
        return self


@record
class Distances(_OfPairs):
    saved_operands, saved_outputs = (0, 1), (0,)

    def infer(self, x: TensorType, others: TensorType) -> TensorType:
        return self._pairs(x, others)

    def lower(self, plan: Plan, x: Buffer, others: Buffer, *, out: Buffer) -> None:
        kernels.distances(plan, x, others, out, self.p)

    def vjp(self, call: Call, grad: Tensor) -> Sequence[Tensor | None]:
        (x, others), (lengths,) = call.operands, call.outputs
        if self.p == 0:
            return ops.zeros_like(x), ops.zeros_like(others)
        if self.p not in (1, math.inf):
            grad = _OVER_NONZERO(grad, lengths if self.p == 2 else _power(lengths, self.p - 1))
        peaks, slopes = lengths.detach() if self.p == math.inf else None, WeightedSlopes(self.p)
        return (
            slopes(x, others, grad, peaks) if call.needs[0] else None,
            slopes(others, x, grad.mT, None if peaks is None else peaks.mT) if call.needs[1] else None,
        )


@record
class WeightedSlopes(_OfPairs):
    """The gradient of `Distances`, which never holds all the differences. Only its own gradient does."""

    saved_operands = (0, 1, 2, 3)

    def infer(self, x: TensorType, others: TensorType, weights: TensorType, peaks: TensorType | None) -> TensorType:
        pairs = self._pairs(x, others)
        if any(y and (y.shape != pairs.shape or y.dtype is not x.dtype) for y in (weights, peaks)):
            raise RuntimeError(f"cdist: expected a gradient of {pairs}, but got {weights}.")
        return x.new()

    def lower(
        self, plan: Plan, x: Buffer, others: Buffer, weights: Buffer, peaks: Buffer | None, *, out: Buffer
    ) -> None:
        kernels.weighted_slopes(plan, x, others, weights, peaks, out, self.p)

    def vjp(self, call: Call, grad: Tensor) -> Sequence[Tensor | None]:
        x, others, weights, peaks = call.operands
        differences, grad = x.unsqueeze(-2) - others.unsqueeze(-3), grad.unsqueeze(-2)
        scaled, sizes = weights.unsqueeze(-1) * grad, differences.abs()
        if self.p == 2:
            slopes, of_differences = differences, scaled
        elif self.p in (1, math.inf):
            slopes = differences.sign() if peaks is None else differences.sign() * (sizes == peaks.unsqueeze(-1))
            of_differences = ops.zeros_like(scaled)
        else:
            slopes = differences.sign() * _power(sizes, self.p - 1)
            of_differences = scaled * ((self.p - 1) * _power(sizes, self.p - 2))
        return of_differences.sum(-2), -of_differences.sum(-3), (grad * slopes).sum(-1), None


@function
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Return the distance from each row of `x1` to each of `x2`. Whatever `compute_mode` is, rows are subtracted.

    Args:
        p: the order of the norm.

    Shape:
        From `(*, n, d)` and `(*, m, d)` to `(*, n, m)`.

    Example:
        >>> ef.cdist(ef.zeros(1, 2), ef.tensor([[3.0, 4.0], [0.0, 1.0]]))
        tensor([[5., 1.]])
    """
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise RuntimeError(f"cdist: expected matrices of one width and p >= 0, but got {x1._type}, {x2._type}, {p}.")
    dtype = dtypes.promote_types(x1.dtype, x2.dtype)
    check_floating("cdist", x1._type.new(dtype=dtype))
    x, others = (y.to(dtypes.at_least_float32(dtype)) for y in (x1, x2))
    if x.ndim > 2 or others.ndim > 2:
        batch = broadcast_shape("cdist", x.shape[:-2], others.shape[:-2])
        x, others = (y.expand(*batch, *y.shape[-2:]) for y in (x, others))
    return Distances(float(p))(x, others).to(x1.dtype)


@record
class AboveDiagonal(Primitive):
    """Those elements of a square matrix, row by row, for a call that needs no gradient."""

    differentiable = False

    def infer(self, x: TensorType) -> TensorType:
        if x.ndim != 2 or x.shape[0] != x.shape[1]:
            raise RuntimeError(f"pdist: expected a square matrix, but got {x}.")
        return x.new((x.shape[0] * (x.shape[0] - 1) // 2,))

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        copy_above_diagonal(plan, x, out)


@function
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """Return the distances between the rows of a matrix: the part of `cdist` above the diagonal, row by row."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, but got {input._type} and {p}.")
    count = input.shape[0]
    if is_eager(input) and not input._may_be_differentiated():
        return AboveDiagonal()(cdist(input, input, p))
    # A pair lies one place after the last, but for the first of row i, which skips i + 1 more.
    rows, steps = (
        ops.arange(max(count - 1, 0), device=input.device),
        input.new_ones(count * (count - 1) // 2, dtype=dtypes.int64),
    )
    steps = steps.index_add(0, rows * (2 * count - 1 - rows) // 2, rows + (rows > 0))
    return cdist(input, input, p).take(steps.cumsum(0))
