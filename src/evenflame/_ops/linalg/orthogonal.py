"""The primitives of orthogonal factors, and of functions of matrices."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.factorizations import exponential, householder, spectral
from evenflame._kernels.matrices import swapped
from evenflame._ops.linalg.base import LinAlgError, PerMatrix, by_column, diagonal_of, identity_like, or_zeros
from evenflame._ops.linalg.elimination import divided_on_the_right


def _not_finite(name: str) -> Callable[[int], Exception]:
    return lambda at: LinAlgError(f"{name} did not converge: matrix {at} of the batch may have non-finite values.")


def hermitian_from_lower(x: Tensor) -> Tensor:
    if x.is_complex():
        return x.tril(-1) + x.tril(-1).mH + diagonal_of(x).real.diag_embed()
    return x.tril() + x.tril(-1).mT


@record
class QR(PerMatrix):
    """`count` columns of Q, a matrix with R in its upper triangle and the reflectors below, and their factors."""

    count: int
    saved_outputs = (0, 1)

    def results(self, x: TensorType) -> tuple[TensorType, ...]:
        *batch, rows, columns = x.shape
        if not 0 <= self.count <= rows:
            raise RuntimeError(f"qr: {x} has no basis of {self.count} columns.")
        return by_column(x, rows, self.count), by_column(x, rows, columns), x.new((*batch, min(rows, columns)))

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer, Buffer]) -> None:
        householder.qr(plan, swapped(x), swapped(out[0]), swapped(out[1]), out[2])

    def vjp(self, call: Call, of_q: Tensor | None, of_r: Tensor | None, _: None) -> tuple[Tensor]:
        q, packed, _taus = call.outputs
        if (k := min(packed.shape[-2:])) != self.count:
            raise RuntimeError("qr: the complete decomposition of a tall matrix is not unique, so it has no gradient.")
        of_basis, of_packed = or_zeros((of_q, of_r), (q, packed))
        r, of_rest = packed[..., :k, :].triu(), of_packed[..., :k, k:]
        square, of_square = r[..., :k], of_packed[..., :k, :k].triu()
        of_basis = of_basis + q @ (r[..., k:] @ of_rest.mH)
        mixed = hermitian_from_lower(square @ of_square.mH - of_basis.mH @ q)
        of_first = divided_on_the_right(of_basis + q @ mixed, square.mH, upper=False)
        return (ops.cat([of_first, q @ of_rest], -1),)


@record
class Reflect(PerMatrix):
    """`Q @ x` or `Q.mT @ x`, for the complete Q that `QR` packed. `taus` is a matrix of one row."""

    transposed: bool
    differentiable = False

    def results(self, packed: TensorType, taus: TensorType, x: TensorType) -> TensorType:
        if taus.shape[-2:] != (1, min(packed.shape[-2:])) or x.shape[-2] != packed.shape[-2]:
            raise RuntimeError(f"the reflectors {packed} and {taus} do not fit {x}.")
        return by_column(x, *x.shape[-2:])

    def lower(self, plan: Plan, packed: Buffer, taus: Buffer, x: Buffer, *, out: Buffer) -> None:
        copy(plan, x, out)
        reflectors, taus, vectors = (contiguous(plan, y) for y in (swapped(packed), taus, swapped(out)))
        householder.apply_reflectors(plan, reflectors, taus, vectors, backward=not self.transposed)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, for an `x` whose diagonal is zero."""
    return x / (values.unsqueeze(-2) - values.unsqueeze(-1) + identity_like(x, x.shape[-1]))


def _skew(x: Tensor) -> Tensor:
    return x - x.mH


@record
class Eigh(PerMatrix):
    """Eigenvalues and eigenvectors of symmetric matrices, from their upper triangles.

    As in PyTorch, the gradient is the symmetric one.
    """

    is_square, saved_outputs = True, (0, 1)
    can_fail = True

    def results(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return x.new(x.shape[:-1]), by_column(x, *x.shape[-2:])

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer]) -> None:
        spectral.eigh(plan, x, out[0], swapped(out[1]), _not_finite("eigh"))

    def vjp(self, call: Call, of_values: Tensor | None, of_vectors: Tensor | None) -> tuple[Tensor]:
        values, vectors = call.outputs
        inner = or_zeros([of_values], [values])[0].diag_embed().to(vectors.dtype)
        if of_vectors is not None:
            inner = inner + _over_gaps(0.5 * _skew(vectors.mH @ of_vectors), values)
        return (vectors @ inner @ vectors.mH,)


@record
class SVD(PerMatrix):
    """U, S and V of matrices that are not wide. U is square if `full`."""

    full: bool
    saved_outputs = (0, 1, 2)
    can_fail = True

    def results(self, x: TensorType) -> tuple[TensorType, ...]:
        *batch, rows, size = x.shape
        if rows < size:
            raise RuntimeError(f"svd: the primitive takes no wide matrices, but got {x}.")
        return by_column(x, rows, rows if self.full else size), x.new((*batch, size)), by_column(x, size, size)

    def lower(self, plan: Plan, x: Buffer, *, out: tuple[Buffer, Buffer, Buffer]) -> None:
        left, values, right = out
        if values.numel:
            spectral.svd(plan, x, values, (swapped(left), swapped(right)), _not_finite("svd"))
        else:
            householder.set_identity(plan, swapped(left).reshape(*left.shape))

    def vjp(self, call: Call, of_u: Tensor | None, of_s: Tensor | None, of_v: Tensor | None) -> tuple[Tensor]:
        u, s, v = call.outputs
        u, as_row = u[..., : s.shape[-1]], s.unsqueeze(-2)
        inner = or_zeros([of_s], [s])[0].diag_embed().to(u.dtype)
        if of_v is not None:
            inner = inner + s.unsqueeze(-1) * _over_gaps(_skew(v.mH @ of_v), s * s)
        if of_u is None:
            return (u @ inner @ v.mH,)
        within = u.mH @ (of_u := of_u[..., : s.shape[-1]])
        left = u @ (inner + _over_gaps(_skew(within), s * s) * as_row)
        return ((left + (of_u - u @ within) / as_row if u.shape[-2] > u.shape[-1] else left) @ v.mH,)


@record
class Eigenvalues(PerMatrix):
    """Those of `Eigh`, in bits, without the cost of the vectors."""

    is_square, saved_operands = True, (0,)
    can_fail = True

    def results(self, x: TensorType) -> TensorType:
        return x.new(x.shape[:-1])

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        spectral.eigh(plan, x, out, None, _not_finite("eigh"))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        _, vectors = Eigh()(call.operands[0])
        return (vectors * grad.unsqueeze(-2) @ vectors.mT,)


@record
class SingularValues(PerMatrix):
    """Those of `SVD`, in bits, without the cost of the vectors."""

    saved_operands = (0,)
    can_fail = True

    def results(self, x: TensorType) -> TensorType:
        return SVD(False).results(x)[1]

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        spectral.svd(plan, x, out, None, _not_finite("svd"))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        u, _, v = SVD(False)(call.operands[0])
        return (u * grad.unsqueeze(-2) @ v.mT,)


@record
class Pseudoinverse(PerMatrix):
    """The given `inverse` of `x`, with a gradient that holds even where the singular vectors have none."""

    saved_operands, saved_outputs = (0,), (0,)
    can_fail = True

    def results(self, x: TensorType, inverse: TensorType) -> TensorType:
        return inverse.new()

    def lower(self, plan: Plan, x: Buffer, inverse: Buffer, *, out: Buffer) -> None:
        copy(plan, inverse, out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, None]:
        x, inverse = call.operands[0], call.outputs[0]
        if is_wide := x.shape[-2] < x.shape[-1]:
            x, inverse, grad = x.mT, inverse.mT, grad.mT  # So that no product is a square of the longer side.
        left, right = grad.mT @ (inverse @ inverse.mT), inverse.mT @ (inverse @ grad.mT)
        result = left - x @ (inverse @ left) + right - right @ (inverse @ x) - inverse.mT @ (grad @ inverse.mT)
        return result.mT if is_wide else result, None


@record
class MatrixExp(PerMatrix):
    for_float32: bool = False
    """Whether the result will be rounded to float32, so that large products may be made in that."""
    is_square, saved_operands = True, (0,)

    def results(self, x: TensorType) -> TensorType:
        return x.new()

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        exponential.exponential(plan, x, out, for_float32=self.for_float32)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        """The derivative in a direction is a corner of the exponential of a block matrix."""
        x, size = call.operands[0].mT, grad.shape[-1]
        scale = grad.detach().abs().sum((-2, -1), keepdim=True).clamp_min(1)
        blocks = ops.cat([ops.cat([x, grad / scale], -1), ops.cat([ops.zeros_like(x), x], -1)], -2)
        return (self(blocks)[..., :size, size:] * scale,)
