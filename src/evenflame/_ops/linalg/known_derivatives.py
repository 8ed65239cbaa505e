"""Solutions, inverses and log-determinants of real matrices, with derivatives in closed form.

Each primitive only copies results that were computed without a history. Differentiating their LU factors instead would
take several more products and substitutions of the whole matrix.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.graph import Call, Gradients
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import copy
from evenflame._ops.linalg.base import PerMatrix
from evenflame._ops.linalg.elimination import LU, inverted, solved


@record
class Solution(PerMatrix):
    """The given `x` with `a @ x = b`. The last two operands are what `lu_factor` makes of `a`."""

    is_square, saved_operands, saved_outputs = True, (0, 3, 4), (0,)

    def infer(self, a: TensorType, *others: TensorType) -> TensorType:
        return super().infer(a, *others[:-1])

    def results(self, a: TensorType, b: TensorType, x: TensorType, factors: TensorType) -> TensorType:
        return x.new()

    def lower(self, plan: Plan, a: Buffer, b: Buffer, x: Buffer, *factored: Buffer, out: Buffer) -> None:
        copy(plan, x, out)

    def vjp(self, call: Call, grad: Tensor) -> Gradients:
        a, _, _, factors, pivots = call.operands
        if a._may_be_differentiated():  # The saved factors have no history for a higher derivative to follow.
            factors, pivots, _ = LU()(a)
        of_b = solved(factors, pivots, grad, adjoint=True)
        return -of_b @ call.outputs[0].mT if call.needs[0] else None, of_b, None, None, None


@record
class Inverse(PerMatrix):
    """The given `inverse` of `a`."""

    is_square, saved_outputs = True, (0,)

    def results(self, a: TensorType, inverse: TensorType) -> TensorType:
        return inverse.new()

    def lower(self, plan: Plan, a: Buffer, inverse: Buffer, *, out: Buffer) -> None:
        copy(plan, inverse, out)

    def vjp(self, call: Call, grad: Tensor) -> Gradients:
        transposed = call.outputs[0].mT
        return -(transposed @ grad @ transposed), None


@record
class LogDeterminant(PerMatrix):
    """The given sign and logarithm of the determinant of `a`."""

    is_square, saved_operands = True, (0,)

    def infer(self, a: TensorType, *others: TensorType) -> tuple[TensorType, TensorType]:
        if any(x.shape != a.shape[:-2] for x in others):
            raise RuntimeError(f"{self.name}: expected a number for each matrix of {a}, but got {others}.")
        return super().infer(a)

    def results(self, a: TensorType) -> tuple[TensorType, TensorType]:
        return (a.new(a.shape[:-2]),) * 2

    def lower(self, plan: Plan, a: Buffer, *given: Buffer, out: Sequence[Buffer]) -> None:
        for source, result in zip(given, out, strict=True):
            copy(plan, source, result)

    def vjp(self, call: Call, of_sign: Tensor | None, of_size: Tensor | None) -> Gradients:
        a = call.operands[0]
        if of_size is None:
            return a.new_zeros(a.shape), None, None
        return inverted(*LU()(a)[:2]).mT * of_size[..., None, None], None, None
