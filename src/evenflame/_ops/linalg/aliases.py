"""Linear algebra in the top namespace and as methods, where some have older signatures."""

from __future__ import annotations

from evenflame._core.operators import function, operator
from evenflame._core.tensor import Tensor
from evenflame._ops.linalg import functions, spectra, systems

_OlderSVD, _Solved = systems.named("svd", "U S V"), systems.named("triangular_solve", "solution cloned_coefficient")
_Slogdet, _OlderQR = systems.named("slogdet", "sign logabsdet"), systems.named("qr", "Q R")

for _same in (systems.cholesky_solve, systems.cholesky_inverse, systems.logdet, functions.matrix_power, spectra.geqrf):
    operator(_same)
function(systems.lu_unpack)


@operator
def det(input: Tensor) -> Tensor:
    """Return the determinant of each matrix."""
    return systems.det(input)


@operator
def slogdet(input: Tensor) -> tuple[Tensor, Tensor]:
    """Return the determinant's sign, and the logarithm of its magnitude."""
    return _Slogdet(*systems.slogdet(input))


@operator
def inverse(input: Tensor) -> Tensor:
    """Return the inverse of each matrix."""
    return systems.inv(input)


@operator
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """Return the pseudoinverse of each matrix."""
    return spectra.pinv(input, rcond)


@operator
def matrix_exp(input: Tensor) -> Tensor:
    """Return the exponential of each matrix."""
    return functions.matrix_exp(input)


@operator
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """Return the Cholesky factor of each matrix."""
    return systems.cholesky(input, upper=upper)


@operator
def qr(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    """Return `linalg.qr`: reduced if `some`, and otherwise complete."""
    return _OlderQR(*spectra.qr(input, "reduced" if some else "complete"))


@operator
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """Return Q from the results of `geqrf`."""
    return spectra.householder_product(input, input2)


@operator
def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiply `other` by the square Q that `geqrf` describes, or by its adjoint, from the left or the right."""
    return (
        spectra.times_q("ormqr", input, tau, other, adjoint=transpose)
        if left
        else spectra.times_q("ormqr", input, tau, other.mH, adjoint=not transpose).mH
    )


@operator
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, S and V, which is the transpose of `linalg.svd`'s Vh. Without `compute_uv`, U and V are zeros."""
    u, s, vh = spectra.svd(input, compute_uv and not some)
    if compute_uv:
        return _OlderSVD(u, s, vh.mH)
    left, right = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return _OlderSVD(left, s, right)


@operator
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """Return `linalg.lu_factor_ex`, with its last result only if `get_infos`."""
    return systems.lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@operator
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Solve `A @ X = input`, given `lu(A)`."""
    return systems.lu_solve(LU_data, LU_pivots, input)


@operator
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """Solve `A @ X = input` for a triangular `A`, or its transpose. Return `X` and a copy of `A`."""
    x = systems.solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    return _Solved(x, A.expand(*x.shape[:-2], -1, -1).clone())


@operator
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return the cross products along `dim`, or along the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: shape {list(input.shape)} has no dimension of size 3.")
    return functions.cross(input, other, dim=input.shape.index(3) if dim is None else dim)


@function
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the powers of a vector's elements as rows: from `N - 1` down to 0, unless `increasing`."""
    if x.ndim != 1:
        raise RuntimeError(f"vander: expected a vector, but got shape {list(x.shape)}.")
    return functions.vander(x, N) if increasing else functions.vander(x, N).flip(-1)
