"""The primitives of triangular factors."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import contiguous
from evenflame._kernels.factorizations import triangular
from evenflame._kernels.matrices import swapped
from evenflame._ops.linalg.base import PerMatrix, by_column, diagonal_of, identity_like
from evenflame._ops.views import axes_beside

TINY_PIVOT = float.fromhex("0x1p-70")
"""Stands in for a pivot of zero in gradients, so that a singular matrix's determinant has its true one."""


@record
class Substitute(PerMatrix):
    """Solve `triangle @ result = sides`, reading one triangle only, and the diagonal unless it is `unit`."""

    upper: bool
    unit: bool = False
    staircase: bool = False
    """Whether the triangle is lower and the sides are the identity, whose zeros need no work."""
    is_square, saved_operands, saved_outputs = True, (0,), (0,)

    def results(self, triangle: TensorType, sides: TensorType) -> TensorType:
        if sides.shape[-2] != triangle.shape[-1]:
            raise RuntimeError(f"cannot solve a system of {triangle} for right-hand sides of {sides}.")
        return sides.new()

    def lower(self, plan: Plan, triangle: Buffer, sides: Buffer, *, out: Buffer) -> None:
        triangular.substitute(plan, triangle, sides, out, upper=self.upper, unit=self.unit, staircase=self.staircase)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        of_sides = Substitute(not self.upper, self.unit)(call.operands[0].mT, grad)
        if not call.needs[0]:
            return None, of_sides
        full = -of_sides @ call.outputs[0].mT
        return full.triu(int(self.unit)) if self.upper else full.tril(-int(self.unit)), of_sides


def inverse_of_lower(triangle: Tensor, *, unit: bool) -> Tensor:
    identity = identity_like(triangle, triangle.shape[-1]).expand(triangle.shape)
    return Substitute(False, unit, staircase=True)(triangle, identity)


def divided_on_the_right(x: Tensor, triangle: Tensor, *, upper: bool) -> Tensor:
    """`x @ inverse(triangle)`."""
    return Substitute(not upper)(triangle.mT, x.mT).mT


@record
class Cholesky(PerMatrix):
    """The lower factor from the lower triangle, and the order of the first minor that is not positive, or 0."""

    is_square, saved_outputs = True, (0,)

    def results(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return by_column(x, *x.shape[-2:]), x.new(x.shape[:-2], dtypes.int32)

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer]) -> None:
        triangular.cholesky(plan, swapped(x), swapped(out[0]), out[1])

    def vjp(self, call: Call, grad: Tensor, _: None) -> tuple[Tensor]:
        factor = call.outputs[0]
        half = 0.5 * (factor.mT @ grad).tril()
        return (divided_on_the_right(Substitute(True)(factor.mT, half + half.tril(-1).mT), factor, upper=False),)


@record
class RowOrder(Primitive):
    """The order in which `pivots`, which count from 1, leave `rows` rows."""

    rows: int
    differentiable = False
    can_fail = True

    def infer(self, pivots: TensorType) -> TensorType:
        if pivots.dtype is not dtypes.int32 or not pivots.ndim or pivots.shape[-1] > self.rows:
            raise RuntimeError(f"expected int32 pivots of {self.rows} rows, but got {pivots}.")
        return pivots.new((*pivots.shape[:-1], self.rows), dtypes.int64)

    def lower(self, plan: Plan, pivots: Buffer, *, out: Buffer) -> None:
        plan.launch(
            triangular.row_order(contiguous(plan, pivots), out, self.rows, pivots.shape[-1]),
            tasks=out.numel // self.rows,
            cost=5 * self.rows,
            error=lambda pivot: RuntimeError(f"a pivot must be from 1 to {self.rows}, but got {pivot}."),
        )

    def independent_dims(self, pivots: TensorType) -> list[Axis]:
        return axes_beside(pivots.ndim, pivots.ndim - 1)

    def lifted(self, size: int) -> Primitive:
        return self


def permuted(x: Tensor, pivots: Tensor, *, back: bool = False) -> Tensor:
    """`x` with its rows exchanged as the pivots say, or with that undone."""
    order = RowOrder(x.shape[-2])(pivots).unsqueeze(-1).expand(x.shape)
    return ops.zeros_like(x).scatter(-2, order, x) if back else x.gather(-2, order)


def solved(factors: Tensor, pivots: Tensor, b: Tensor, *, adjoint: bool) -> Tensor:
    """From what `LU` makes of `A`, the solution of `A @ X = b`, or of `A.mH @ X = b`."""
    if adjoint:
        return permuted(Substitute(True, unit=True)(factors.mH, Substitute(False)(factors.mH, b)), pivots, back=True)
    return Substitute(True)(factors, Substitute(False, unit=True)(factors, permuted(b, pivots)))


def inverted(factors: Tensor, pivots: Tensor) -> Tensor:
    """The inverse of `A`, from what `LU` makes of it. Exchanging columns last keeps the identity's zeros in place."""
    unpermuted = Substitute(True)(factors, inverse_of_lower(factors, unit=True))
    order = RowOrder(factors.shape[-1])(pivots).argsort()
    return unpermuted.gather(-1, order.unsqueeze(-2).expand(factors.shape))


@record
class LU(PerMatrix):
    """Both factors in one matrix, the pivots, and the number of the first pivot that is zero, or 0."""

    saved_outputs = (0, 1)

    def results(self, x: TensorType) -> tuple[TensorType, ...]:
        batch = x.shape[:-2]
        return x.new(), x.new((*batch, min(x.shape[-2:])), dtypes.int32), x.new(batch, dtypes.int32)

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer, Buffer]) -> None:
        triangular.lu(plan, x, *out)

    def vjp(self, call: Call, grad: Tensor, *_: None) -> tuple[Tensor]:
        factors, pivots, _info = call.outputs
        rows, columns = factors.shape[-2:]
        k = min(rows, columns)
        core, of_core = factors[..., :k, :k], grad[..., :k, :k]
        upper = core.triu() + ((diagonal_of(core) == 0).double() * TINY_PIVOT).diag_embed()
        of_lower, of_upper, beside = of_core.tril(-1), of_core.triu(), []
        # What lies outside the leading square was found by substitution with one of that square's factors.
        if columns > k:
            beside = [Substitute(True, unit=True)(core.mH, grad[..., k:])]
            of_lower = of_lower - (beside[0] @ factors[..., k:].mH).tril(-1)
        if rows > k:
            beside = [divided_on_the_right(grad[..., k:, :], upper.mH, upper=False)]
            of_upper = of_upper - (factors[..., k:, :].mH @ beside[0]).triu()
        middle = (of_lower + core.tril(-1).mH @ of_lower).tril(-1) + (of_upper @ upper.mH).triu()
        of_square = divided_on_the_right(Substitute(True, unit=True)(core.mH, middle), upper.mH, upper=False)
        return (permuted(ops.cat([of_square, *beside], -1 if columns > k else -2), pivots, back=True),)
