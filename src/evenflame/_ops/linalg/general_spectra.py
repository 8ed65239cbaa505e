"""Eigenvalues and eigenvectors of matrices that need not be symmetric."""

from __future__ import annotations

import math

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.graph import Call
from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import contiguous
from evenflame._kernels.factorizations import schur
from evenflame._ops.linalg.base import PerMatrix, as_float64, by_column, diagonal_of, identity_like, or_zeros
from evenflame._ops.linalg.orthogonal import _not_finite
from evenflame._ops.linalg.systems import named, solve

_Eig = named("linalg_eig", "eigenvalues eigenvectors")


@record
class Eig(PerMatrix):
    """From a real part, and perhaps an imaginary one, to both parts of the eigenvalues and of the eigenvectors.

    Without `vectors`, those have no columns.
    """

    vectors: bool
    is_square, saved_outputs = True, (0, 1, 2, 3)
    can_fail = True

    def results(self, x: TensorType, *imag: TensorType) -> tuple[TensorType, ...]:
        if len(imag) > 1 or any(y.shape != x.shape for y in imag):
            raise RuntimeError(f"eig: {imag} cannot be the imaginary part of {x}.")
        values, vectors = x.new(x.shape[:-1]), by_column(x, x.shape[-1], x.shape[-1] * self.vectors)
        return values, values, vectors, vectors

    def lower(self, plan: Plan, *parts: Buffer, out: tuple[Buffer, ...]) -> None:
        *batch, size, _ = parts[0].shape
        dense = [contiguous(plan, x) for x in parts]
        planes = dense[0], dense[-1], *(out if self.vectors else out[:2] * 2)
        call = schur.eig(*planes, size, schur.row_stride(size), is_real=len(parts) == 1, vectors=self.vectors)
        cost, scratch = size * size * (5 * size + 300), schur.scratch_size(size)
        plan.launch(call, tasks=math.prod(batch), cost=cost, scratch=scratch, error=_not_finite("eig"))

    def vjp(self, call: Call, *grads: Tensor | None) -> tuple[Tensor, ...]:
        """As in PyTorch, this holds for a loss that does not depend on the phase of an eigenvector."""
        filled = or_zeros(grads, call.outputs)
        values, vectors = ops.complex(*call.outputs[:2]), ops.complex(*call.outputs[2:])
        inner = ops.complex(*filled[:2]).diag_embed()
        if grads[2] is not None or grads[3] is not None:
            identity = identity_like(call.outputs[0], values.shape[-1])
            projected = vectors.mH @ ops.complex(*filled[2:])
            # A vector keeps its length, so the part of its gradient along itself does nothing.
            projected = projected - vectors.mH @ vectors * diagonal_of(projected).real.unsqueeze(-2)
            gaps = values.unsqueeze(-2) - values.unsqueeze(-1) + identity
            inner = inner + projected * (1 - identity) / gaps.conj()
        return _solved_in_parts(vectors.mH, inner @ vectors.mH)[: len(call.operands)]


def _solved_in_parts(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    system = ops.cat([ops.cat([a.real, -a.imag], -1), ops.cat([a.imag, a.real], -1)], -2)
    return solve(system, ops.cat([b.real, b.imag], -2)).unflatten(-2, (2, a.shape[-1])).unbind(-3)


def _decomposed(name: str, A: Tensor, vectors: bool) -> tuple[Tensor, Tensor]:
    parts = (A.real, A.imag) if isinstance(A, Tensor) and A.is_complex() else (A,)
    found = [x.to(parts[0].dtype) for x in Eig(vectors)(*(as_float64(name, x, square=True) for x in parts))]
    return ops.complex(*found[:2]), ops.complex(*found[2:])


@overridable
def eig(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, in no set order, and the eigenvectors as columns. Both are complex.

    Each vector has length 1, and its largest element is real and positive.

    Example:
        >>> ef.linalg.eig(ef.tensor([[0.0, -1.0], [1.0, 0.0]])).eigenvalues.imag
        tensor([ 1., -1.])
    """
    return _Eig(*_decomposed("eig", A, True))


@overridable
def eigvals(A: Tensor) -> Tensor:
    """Return the eigenvalues of `eig`."""
    return _decomposed("eigvals", A, isinstance(A, Tensor) and A._may_be_differentiated())[0]
