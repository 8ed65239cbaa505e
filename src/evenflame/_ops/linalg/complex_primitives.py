"""The primitives behind complex factorizations. Like all others they take real tensors, which hold both parts."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

from evenflame._codegen.builder import F64, Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import devices, dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tangents import transposed_vjp
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations import complex_factors
from evenflame._ops.assertions import Assert
from evenflame._ops.linalg.base import diagonal_of
from evenflame._ops.linalg.elimination import LU
from evenflame._ops.linalg.orthogonal import QR, SVD, Eigh

_MOST_PHASE_DEPENDENCE = 1e-2


class _OfComplexMatrices(Primitive):
    """Each matrix takes the last three dimensions of the first operand. All else starts with the same batch."""

    def infer(self, x: TensorType, *others: TensorType) -> Any:
        if x.ndim < 3 or x.dtype is not dtypes.float64 or any(y.shape[: x.ndim - 3] != x.shape[:-3] for y in others):
            raise RuntimeError(f"{self.name}: expected the float64 parts of matrices, but got {[x, *others]}.")
        return self.results(x, *others)

    def results(self, *operands: Any, **unused: Any) -> Any:
        raise NotImplementedError

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        outputs = len(self.infer(*operands))
        return [Axis((dim,) * len(operands), (dim,) * outputs) for dim in range(operands[0].ndim - 3)]

    def lifted(self, size: int) -> Primitive:
        return self


def _dimensions(x: TensorType | Buffer) -> tuple[list[int], int, int]:
    """The batch, rows and columns of matrices that are laid out as the kernels want."""
    *batch, columns, parts, rows = x.shape
    if parts != 2:
        raise RuntimeError(f"expected columns of real and imaginary parts, but got shape {list(x.shape)}.")
    return batch, rows, columns


@record
class ComplexLU(_OfComplexMatrices):
    """As `LU`, of `(..., columns, 2, rows)`."""

    differentiable = False

    def results(self, x: TensorType) -> tuple[TensorType, ...]:
        batch, rows, columns = _dimensions(x)
        return x.new(), x.new((*batch, min(rows, columns)), dtypes.int32), x.new(batch, dtypes.int32)

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer, Buffer]) -> None:
        batch, rows, columns = _dimensions(x)
        copy(plan, x, out[0])
        cost = min(rows, columns) * columns * (rows / 2 + 20)
        plan.launch(complex_factors.lu(*out, rows, columns), tasks=math.prod(batch), cost=cost)


@record
class ComplexReduction(_OfComplexMatrices):
    """The three results of `complex_factors.reduce`, of `(..., columns, 2, rows)`."""

    form: str
    differentiable = False

    def results(self, x: TensorType) -> tuple[TensorType, ...]:
        batch, rows, columns = _dimensions(x)
        if not {"triangular": True, "bidiagonal": rows >= columns, "tridiagonal": rows == columns}.get(self.form):
            raise RuntimeError(f"a matrix of {rows} by {columns} has no {self.form} form.")
        side = columns if self.form == "bidiagonal" else 1
        return x.new(), x.new((*batch, side, 2, side)), x.new((*batch, min(rows, columns), 2, 2))

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer, Buffer]) -> None:
        batch, rows, columns = _dimensions(x)
        copy(plan, x, out[0])
        for target in out[1:]:
            copy(plan, 0, target)
        call, cost = (
            complex_factors.reduce(*out, rows, columns, form=self.form),
            min(rows, columns) * columns * (rows + 80),
        )
        plan.launch(call, tasks=math.prod(batch), cost=cost, scratch=2 * rows * F64.size)


def _as_complex(pairs: Tensor) -> Tensor:
    return ops.view_as_complex(pairs.clone(memory_format=devices.contiguous_format))


def _without_phase(vectors: Tensor, grad: Tensor | None) -> tuple[Tensor | None, Any]:
    """A gradient less its part that would turn each vector's phase, and how much that is."""
    if grad is None:
        return None, 0
    turns = diagonal_of(vectors.mH @ grad).imag
    return grad - vectors * (1j * turns).unsqueeze(-2), turns


@record
class WithFactorsGradient(_OfComplexMatrices):
    """Copies of the results of `LU`, `QR`, `Eigh` or `SVD`, with the gradient that leads to the matrix before them.

    The matrix and the complex results come as pairs. The real primitives' formulas serve, but for the phases.
    """

    kind: str
    checks_phase: bool = True

    def results(self, x: TensorType, *results: TensorType) -> tuple[TensorType, ...]:
        return tuple(y.new() for y in results)

    def saves(self, needs: Any) -> tuple[tuple[int, ...], range]:
        return (), range(2 if self.kind == "eigh" else 3)

    def lower(self, plan: Plan, x: Buffer, *results: Buffer, out: tuple[Buffer, ...]) -> None:
        for source, target in zip(results, out, strict=True):
            copy(plan, source, target)

    def vjp(self, call: Call, *of_pairs: Tensor | None) -> tuple[Tensor | None, ...]:
        paired = {"lu": (0,), "qr": (0, 1, 2), "eigh": (1,), "svd": (0, 2)}[self.kind]
        outputs, grads = (
            [_as_complex(x) if at in paired and x is not None else x for at, x in enumerate(tensors)]
            for tensors in (call.outputs, of_pairs)
        )
        return ops.view_as_real(self._of_matrix(outputs, grads)), *[None] * len(outputs)

    def jvp(self, call: Call, *tangents: Tensor | None) -> Any:
        """A tangent always exists: the one that keeps the phases."""
        return transposed_vjp(WithFactorsGradient(self.kind, checks_phase=False), call, tangents)

    def _check_phase_is_free(self, turns: Any) -> None:
        if self.checks_phase and isinstance(turns, Tensor):
            message = f"{self.kind}: the loss depends on the vectors' phases, which are free, so it has no gradient."
            Assert(message)(~(turns.detach().abs() > _MOST_PHASE_DEPENDENCE))

    def _of_matrix(self, outputs: list[Any], grads: list[Any]) -> Tensor:
        call: Any = SimpleNamespace(outputs=outputs)
        if self.kind == "lu":
            return LU().vjp(call, *grads)[0]
        if self.kind == "qr":
            return QR(outputs[0].shape[-1]).vjp(call, *grads)[0]
        if self.kind == "eigh":
            of_vectors, turns = _without_phase(outputs[1], grads[1])
            self._check_phase_is_free(turns)
            return Eigh().vjp(call, grads[0], of_vectors)[0].to(dtypes.complex128)
        count = outputs[1].shape[-1]
        u, s, v = outputs[0][..., :count], outputs[1], outputs[2]
        of_u, left_turns = _without_phase(u, None if grads[0] is None else grads[0][..., :count])
        of_v, right_turns = _without_phase(v, grads[2])
        self._check_phase_is_free(left_turns + right_turns)
        result = SVD(False).vjp(call, of_u, grads[1], of_v)[0]
        # Turning a left vector against its right one does change the matrix.
        return result if of_u is None or of_v is None else result + u * (1j * left_turns / s).unsqueeze(-2) @ v.mH
