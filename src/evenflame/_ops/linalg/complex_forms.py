"""How linear algebra's primitives are computed for complex matrices.

Where the result is unique, each number `a + bi` becomes the real block `[[a, -b], [b, a]]`, and the real primitive
runs. Eigenvalues and singular values are those of a real band, to which complex reflections reduce the matrix.
"""

from __future__ import annotations

from evenflame._core import dtypes
from evenflame._core.complex_calls import real_form
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.complex_numbers.views import AS_REAL, from_pairs, from_parts
from evenflame._ops.linalg.base import diagonal_of, identity_like
from evenflame._ops.linalg.complex_primitives import ComplexLU, ComplexReduction, WithFactorsGradient
from evenflame._ops.linalg.elimination import LU, Cholesky, Substitute
from evenflame._ops.linalg.orthogonal import (
    QR,
    SVD,
    Eigenvalues,
    Eigh,
    MatrixExp,
    Pseudoinverse,
    Reflect,
    SingularValues,
    hermitian_from_lower,
)
from evenflame._ops.linalg.spectra import times_q


def _interleaved(real: Tensor, imag: Tensor) -> Tensor:
    return ops.stack([real, imag], -2).flatten(-3, -2)


def _in_blocks(real: Tensor, imag: Tensor) -> Tensor:
    return ops.stack([_interleaved(real, imag), _interleaved(-imag, real)], -1).flatten(-2)


def _from_rows(x: Tensor) -> Tensor:
    return from_parts(x[..., ::2, :], x[..., 1::2, :])


def _off_diagonal(x: Tensor) -> Tensor:
    return x.masked_fill(ops.eye(x.shape[-1], dtype=dtypes.bool, device=x.device), 0)


@real_form.register
def _substitute(primitive: Substitute, triangle: Tensor, sides: Tensor) -> Tensor:
    # With ones on the diagonal, the matrix of blocks is triangular too.
    if not primitive.unit:
        pivots = diagonal_of(triangle).unsqueeze(-1)
        triangle, sides = (triangle.triu(1) if primitive.upper else triangle.tril(-1)) / pivots, sides / pivots
    blocks = _in_blocks(triangle.real, _off_diagonal(triangle.imag))
    return _from_rows(Substitute(primitive.upper, unit=True)(blocks, _interleaved(sides.real, sides.imag)))


@real_form.register
def _cholesky(primitive: Cholesky, x: Tensor) -> tuple[Tensor, Tensor]:
    factor, info = primitive(_in_blocks(x.real, _off_diagonal(x.imag)))
    return from_parts(factor[..., ::2, ::2], factor[..., 1::2, ::2].tril(-1)), (info + 1) // 2


@real_form.register
def _in_real_blocks(primitive: MatrixExp | Pseudoinverse, *matrices: Tensor) -> Tensor:
    return _from_rows(primitive(*(_in_blocks(x.real, x.imag) for x in matrices))[..., ::2])


def _as_columns(x: Tensor) -> Tensor:
    """As the kernels take matrices: `(..., columns, 2, rows)`."""
    return AS_REAL(x.detach()).movedim(-3, -1)


def _from_columns(x: Tensor) -> Tensor:
    return from_parts(*x.movedim(-1, -3).unbind(-1))


def _reduced(form: str, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The packed matrix and the factors of its reflectors, and the same for those from the right."""
    packed, rights, taus = ComplexReduction(form)(_as_columns(x))
    left_taus, right_taus = from_parts(*taus.unbind(-1)).unbind(-1)
    return _from_columns(packed), left_taus, _from_columns(rights), right_taus


def _reflected(packed: Tensor, taus: Tensor, x: Tensor, *, adjoint: bool = False) -> Tensor:
    return times_q("qr", packed, taus, x.to(packed.dtype).expand(*packed.shape[:-1], -1), adjoint=adjoint)


def _reflected_below_first_row(packed: Tensor, taus: Tensor, x: Tensor) -> Tensor:
    return ops.cat([x[..., :1, :], _reflected(packed[..., 1:, :], taus[..., :-1], x[..., 1:, :])], -2)


def _with_gradient(kind: str, x: Tensor, *results: Tensor) -> tuple[Tensor, ...]:
    if not x._may_be_differentiated():
        return results
    copies = WithFactorsGradient(kind)(*(AS_REAL(y) if y.is_complex() else y for y in (x, *results)))
    return tuple(from_pairs(copy) if y.is_complex() else copy for y, copy in zip(results, copies, strict=True))


@real_form.register
def _lu(primitive: LU, x: Tensor) -> tuple[Tensor, ...]:
    factors, pivots, info = ComplexLU()(_as_columns(x))
    return _with_gradient("lu", x, _from_columns(factors), pivots, info)


@real_form.register
def _qr(primitive: QR, x: Tensor) -> tuple[Tensor, ...]:
    packed, taus, _, _ = _reduced("triangular", x)
    basis = _reflected(packed, taus, ops.eye(x.shape[-2], primitive.count, dtype=x.dtype, device=x.device))
    return _with_gradient("qr", x, basis, packed, taus)


@real_form.register
def _reflect(primitive: Reflect, packed: Tensor, taus: Tensor, x: Tensor) -> Tensor:
    return _reflected(packed, taus.squeeze(-2), x, adjoint=primitive.transposed)


def _tridiagonal(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The upper triangle of the real band, and the reflectors and their factors."""
    packed, taus, _, _ = _reduced("tridiagonal", hermitian_from_lower(x.detach().mH))
    return packed.real.mT.tril(1), packed, taus


@real_form.register
def _eigh(primitive: Eigh, x: Tensor) -> tuple[Tensor, ...]:
    band, packed, taus = _tridiagonal(x)
    values, vectors = primitive(band)
    return _with_gradient("eigh", x, values, _reflected_below_first_row(packed, taus, vectors))


@real_form.register
def _eigenvalues(primitive: Eigenvalues, x: Tensor) -> Tensor:
    return Eigh()(x)[0] if x._may_be_differentiated() else primitive(_tridiagonal(x)[0])


def _bidiagonal(packed: Tensor, rights: Tensor) -> Tensor:
    return diagonal_of(packed.real).diag_embed() + rights.real.mT.triu(1).tril(1)


@real_form.register
def _svd(primitive: SVD, x: Tensor) -> tuple[Tensor, ...]:
    (rows, size), (packed, taus, rights, right_taus) = x.shape[-2:], _reduced("bidiagonal", x)
    u, values, v = SVD(False)(_bidiagonal(packed, rights))
    u = ops.constant_pad_nd(u, (0, 0, 0, rows - size))
    if primitive.full:
        u = ops.cat([u, identity_like(u, rows)[:, size:].expand(*u.shape[:-1], -1)], -1)
    u, v = _reflected(packed, taus, u), _reflected_below_first_row(rights, right_taus, v)
    return _with_gradient("svd", x, u, values, v)


@real_form.register
def _singular_values(primitive: SingularValues, x: Tensor) -> Tensor:
    if x._may_be_differentiated():
        return SVD(False)(x)[1]
    packed, _, rights, _ = _reduced("bidiagonal", x)
    return primitive(_bidiagonal(packed, rights))
