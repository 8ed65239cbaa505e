"""Orthogonal decompositions, and what is read off singular values."""

from __future__ import annotations

from evenflame._core.limits import finfo
from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.linalg.base import as_float64, identity_like, in_precision_of
from evenflame._ops.linalg.batches import few_at_a_time
from evenflame._ops.linalg.elimination import Substitute
from evenflame._ops.linalg.orthogonal import QR, SVD, Eigenvalues, Eigh, Pseudoinverse, SingularValues
from evenflame._ops.linalg.systems import named

_QR, _Geqrf = named("linalg_qr", "Q R"), named("geqrf", "a tau")
_Eigh, _SVD = named("linalg_eigh", "eigenvalues eigenvectors"), named("linalg_svd", "U S Vh")

Tolerance = Tensor | float | None


@overridable
@few_at_a_time
def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Return orthonormal columns and an upper triangle whose product is `A`. With mode "r", Q is empty."""
    a = as_float64("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: mode must be 'reduced', 'complete' or 'r', but got {mode!r}.")
    count = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    q, packed, _ = QR(0 if mode == "r" and not a._may_be_differentiated() else count)(a)
    return _QR(A.new_empty(0) if mode == "r" else q.to(A.dtype), packed[..., :count, :].triu().to(A.dtype))


def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    """Return R with Householder's vectors below it, and their factors. It has no gradient."""
    if input._may_be_saved(()):
        raise NotImplementedError("geqrf has no derivative. Use linalg.qr, or detach the input.")
    return _Geqrf(*(x.to(input.dtype) for x in QR(0)(as_float64("geqrf", input))[1:]))


@overridable
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """Return the first columns of the product of the reflections that `geqrf` describes."""
    a = as_float64("householder_product", input)
    rows, columns = a.shape[-2:]
    if not tau.ndim or tau.shape[:-1] != a.shape[:-2] or not rows >= columns >= tau.shape[-1]:
        raise RuntimeError(f"householder_product: shapes {list(a.shape)} and {list(tau.shape)} do not fit.")
    identity, factors = identity_like(a, rows), as_float64("householder_product", tau.unsqueeze(-1), like=input)
    v = a[..., : tau.shape[-1]].tril(-1) + identity[:, : tau.shape[-1]]
    # The product is I - V T V^T, and T is the solution of a triangular system.
    amounts = Substitute(True, unit=True)(factors * (v.mH @ v), factors * v.mH[..., :columns])
    return (identity[:, :columns] - v @ amounts).to(input.dtype)


def times_q(name: str, packed: Tensor, tau: Tensor, x: Tensor, *, adjoint: bool = False) -> Tensor:
    """`Q @ x` or `Q.mH @ x`, for the product of the reflections that `geqrf` describes, which is never formed."""
    a, b = as_float64(name, packed), as_float64(name, x, like=packed)
    is_one_batch = tau.ndim and tau.shape[:-1] == a.shape[:-2] and b.shape[:-1] == a.shape[:-1]
    if not is_one_batch or tau.shape[-1] > min(a.shape[-2:]):
        raise RuntimeError(f"{name}: shapes {list(a.shape)}, {list(tau.shape)} and {list(b.shape)} do not fit.")
    count, factors = tau.shape[-1], as_float64(name, tau.unsqueeze(-1), like=packed)
    v = a[..., :count].tril(-1) + ops.eye(a.shape[-2], count, dtype=a.dtype, device=a.device)
    # Q is I - V T V^H, and T is the solution of a triangular system.
    system = factors * (v.mH @ v)
    if adjoint:
        return (b - v @ (factors.conj() * Substitute(False, unit=True)(system.mH, v.mH @ b))).to(x.dtype)
    return (b - v @ Substitute(True, unit=True)(system, factors * (v.mH @ b))).to(x.dtype)


def _with_upper_triangle(A: Tensor, UPLO: str) -> Tensor:
    a = as_float64("eigh", A, square=True)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"eigh: UPLO must be 'L' or 'U', but got {UPLO!r}.")
    return a.mH if UPLO.upper() == "L" else a


@overridable
@few_at_a_time
def eigh(A: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """Return the ascending eigenvalues and the eigenvectors of the symmetric matrix that has one triangle of `A`."""
    return _Eigh(*(in_precision_of(A, x) for x in Eigh()(_with_upper_triangle(A, UPLO))))


@overridable
@few_at_a_time
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of `eigh`."""
    a = _with_upper_triangle(A, UPLO)
    # A derivative needs the vectors, and would otherwise find the values again with them.
    return (Eigh()(a)[0] if a._may_be_differentiated() else Eigenvalues()(a)).to(A.dtype.to_real())


def _check_no_driver(driver: None) -> None:
    if driver is not None:
        raise RuntimeError("svd: driver chooses among GPU methods, and must be None.")


@overridable
@few_at_a_time
def svd(A: Tensor, full_matrices: bool = True, *, driver: None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, the descending singular values S, and Vh, with `U @ diag(S) @ Vh = A`."""
    _check_no_driver(driver)
    a = as_float64("svd", A)
    is_wide = a.shape[-2] < a.shape[-1]
    u, s, v = (in_precision_of(A, x) for x in SVD(bool(full_matrices))(a.mH if is_wide else a))
    return _SVD(v, s, u.mH) if is_wide else _SVD(u, s, v.mH)


@overridable
@few_at_a_time
def svdvals(A: Tensor, *, driver: None = None) -> Tensor:
    """Return the singular values, in descending order."""
    _check_no_driver(driver)
    a = as_float64("svd", A)
    a = a.mH if a.shape[-2] < a.shape[-1] else a
    return (SVD(False)(a)[1] if a._may_be_differentiated() else SingularValues()(a)).to(A.dtype.to_real())


def is_significant(sizes: Tensor, A: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    floor, ratio = (x.detach().double().unsqueeze(-1) if isinstance(x, Tensor) else x for x in (atol, rtol))
    if ratio is None:
        ratio = finfo(A.dtype).eps * max(A.shape[-2:]) * (True if floor is None else floor <= 0)
    largest = sizes.amax(-1, keepdim=True) if sizes.shape[-1] else sizes
    return (sizes > largest * ratio) & (sizes > (0 if floor is None else floor))


@overridable
@few_at_a_time
def matrix_rank(
    A: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """Count the singular values above both `atol` and `rtol` times the largest. `tol` is an older `atol`."""
    a = as_float64("matrix_rank", A).detach()
    sizes = eigvalsh(a).abs() if hermitian else svdvals(a)
    return is_significant(sizes, A, *((atol, rtol) if tol is None else (tol, 0.0))).sum(-1)


def pseudoinverse(A: Tensor, hermitian: bool, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor, Tensor]:
    """In float64, with the singular values and which of them count."""
    a = as_float64("pinv", A)
    if hermitian:
        values, u = eigh(a.detach())
        vh = u.mH
    else:
        u, values, vh = svd(a.detach(), False)
    counts = is_significant(values.abs(), A, atol, rtol)
    inverse = vh.mH * values.reciprocal().where(counts, 0).unsqueeze(-2) @ u.mH
    return Pseudoinverse()(a.expand(*inverse.shape[:-2], -1, -1), inverse), values, counts


@overridable
@few_at_a_time
def pinv(
    A: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """Return the pseudoinverse, with small singular values as zero: see `matrix_rank`. `rcond` is an older `rtol`."""
    return pseudoinverse(A, hermitian, atol, rtol if rcond is None else rcond)[0].to(A.dtype)
