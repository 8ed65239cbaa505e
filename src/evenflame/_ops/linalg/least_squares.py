"""`lstsq`."""

from __future__ import annotations

from evenflame._core import dtypes
from evenflame._core.limits import finfo
from evenflame._core.operators import ops, overridable
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.eager import is_eager
from evenflame._ops.linalg.base import as_float64, diagonal_of, identity_like
from evenflame._ops.linalg.elimination import Substitute
from evenflame._ops.linalg.orthogonal import QR, Reflect
from evenflame._ops.linalg.spectra import is_significant, pseudoinverse, svd, svdvals
from evenflame._ops.linalg.systems import holds_vectors, named
from evenflame._ops.ordering.ranks import WITH_GRADIENT_OF
from evenflame._ops.reductions.norms import vector_norm

_Lstsq = named("linalg_lstsq", "solution residuals rank singular_values")
_LEAST_SURE_RATIO = 1e-13
"""Below this share of the largest, a computed singular value may differ from a bound on the true one."""


def _may_skip(is_needless: Tensor) -> bool:
    """Whether work that no matrix of the batch needs can be left out."""
    return is_eager(is_needless) and bool(is_needless.all())


def _solve_triangle(
    triangle: Tensor, b: Tensor, upper: bool, ratio: float, wants_values: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The shortest solution, the rank, and perhaps the singular values, of which those below `ratio` count as zero.

    A triangle of full rank is solved by substitution, and any other through its SVD.
    """
    size, substitute = triangle.shape[-1], Substitute(upper)
    x = substitute(triangle.expand(*b.shape[:-2], size, size), b)
    if is_eager(triangle) and not wants_values:
        # The product of the Frobenius norms bounds the condition number, for far less than the singular values cost.
        inverse = substitute(triangle, identity_like(triangle, size).expand(triangle.shape))
        bound = vector_norm(triangle, dim=(-2, -1)) * vector_norm(inverse, dim=(-2, -1))
        if _may_skip(bound < 0.5 / max(ratio, _LEAST_SURE_RATIO)):
            return x, ops.full_like(bound, size, dtype=dtypes.int64), None
    values = svdvals(triangle)
    counts = is_significant(values, triangle, None, ratio)
    is_regular = counts.all(-1) & (diagonal_of(triangle) != 0).all(-1)
    if not _may_skip(is_regular):
        u, _, vh = svd(triangle)
        shortest = vh.mH @ (values.reciprocal().where(counts, 0).unsqueeze(-1) * (u.mH @ b))
        x = x.where(is_regular[..., None, None], shortest)
    return x, counts.sum(-1), values


def _shortest_solution(a: Tensor, b: Tensor, ratio: float, wants_values: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """As `_solve_triangle`, after a QR whose Q is never formed."""
    rows, columns = a.shape[-2:]
    if b.shape[-2] != rows:
        raise RuntimeError(f"lstsq: a system of shape {list(a.shape)} does not fit sides of shape {list(b.shape)}.")
    batch = broadcast_shape("lstsq", a.shape[:-2], b.shape[:-2])
    _, packed, taus = QR(0)(a if rows >= columns else a.mH)
    *reflectors, b = (x.expand(*batch, *x.shape[-2:]) for x in (packed, taus.unsqueeze(-2), b))
    r = packed[..., : min(rows, columns), :].triu()
    if rows >= columns:
        return _solve_triangle(r, Reflect(True)(*reflectors, b)[..., :columns, :], True, ratio, wants_values)
    y, rank, values = _solve_triangle(r.mH, b, False, ratio, wants_values)
    return Reflect(False)(*reflectors, ops.constant_pad_nd(y, (0, 0, 0, columns - rows))), rank, values


@overridable
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> tuple[Tensor, ...]:
    """Return the shortest `X` that brings `A @ X` nearest to `B`. `driver` chooses which other results are filled."""
    if (driver := (driver or "gelsy").lower()) not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', but got {driver!r}.")
    is_vector = holds_vectors(a := as_float64("lstsq", A), B)
    b = as_float64("lstsq", B.unsqueeze(-1) if is_vector else B, like=A)
    ratio = 0.0 if driver == "gels" else finfo(A.dtype).eps / 2 if rcond is not None and rcond < 0 else rcond
    if ratio is None:
        ratio = finfo(A.dtype).eps * max(A.shape[-2:])
    wants_values = driver in ("gelsd", "gelss")
    x, rank, values = _shortest_solution(a.detach(), b.detach(), ratio, wants_values)
    if a._may_be_differentiated() or b._may_be_differentiated():
        x = WITH_GRADIENT_OF(x, pseudoinverse(A, False, None, ratio)[0] @ b)
    nothing = A.new_empty(0, dtype=A.dtype.to_real())
    is_tall = a.shape[-2] > a.shape[-1]
    has_residuals = is_tall and driver != "gelsy" and (driver == "gels" or bool((rank == a.shape[-1]).all()))
    return _Lstsq(
        (x.squeeze(-1) if is_vector else x).to(A.dtype),
        (a @ x - b).abs().square().sum(-2).to(nothing.dtype) if has_residuals else nothing,
        rank.new_empty(0) if driver == "gels" else rank,
        values.to(nothing.dtype) if wants_values and values is not None else nothing,
    )
