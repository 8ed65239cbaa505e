"""`lstsq`."""

from __future__ import annotations

from evenflame._core import dtypes
from evenflame._core.limits import finfo
from evenflame._core.operators import ops, overridable
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.eager import is_eager
from evenflame._ops.linalg.base import as_float64, diagonal_of
from evenflame._ops.linalg.elimination import Cholesky, Substitute, inverse_of_lower
from evenflame._ops.linalg.orthogonal import QR, Reflect
from evenflame._ops.linalg.spectra import is_significant, pseudoinverse, svd, svdvals
from evenflame._ops.linalg.systems import holds_vectors, named
from evenflame._ops.ordering.ranks import WITH_GRADIENT_OF
from evenflame._ops.reductions.norms import vector_norm

_Lstsq = named("linalg_lstsq", "solution residuals rank singular_values")
_LEAST_SURE_RATIO = 1e-13
"""Below this share of the largest, a computed singular value may differ from a bound on the true one."""
_FEWEST_SQUARED_COLUMNS = 33
_LARGEST_SQUARED_CONDITION = 1e5
"""Up to here the normal equations in float64 lose a thousand times less than a QR in float32 would."""


def _may_skip(is_needless: Tensor) -> bool:
    """Whether work that no matrix of the batch needs can be left out."""
    return is_eager(is_needless) and bool(is_needless.all())


def _condition_bound(lower: Tensor) -> Tensor:
    """The product of the Frobenius norms bounds the condition number, for far less than the singular values cost."""
    return vector_norm(lower, dim=(-2, -1)) * vector_norm(inverse_of_lower(lower, unit=False), dim=(-2, -1))


def _solve_triangle(
    triangle: Tensor, b: Tensor, upper: bool, ratio: float, wants_values: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The shortest solution, the rank, and perhaps the singular values, of which those below `ratio` count as zero.

    A triangle of full rank is solved by substitution, and any other through its SVD.
    """
    size, substitute = triangle.shape[-1], Substitute(upper)
    x = substitute(triangle.expand(*b.shape[:-2], size, size), b)
    if is_eager(triangle) and not wants_values:
        bound = _condition_bound(triangle.mT if upper else triangle)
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


def _reflected(a: Tensor, b: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The R of a QR whose Q is never formed, and its reflectors in the batch of `b`."""
    _, packed, taus = QR(0)(a)
    reflectors = [x.expand(*b.shape[:-2], *x.shape[-2:]) for x in (packed, taus.unsqueeze(-2))]
    return packed[..., : a.shape[-1], :].triu(), reflectors


def _square_system(a: Tensor, b: Tensor, is_single: bool) -> tuple[Tensor, Tensor]:
    """R and `Q.mH @ b`, for a matrix that is not wide.

    R is also the Cholesky factor of `a.mT @ a`, which takes a fraction of the time but squares the condition number.
    For data of single precision, float64 has the digits to spare unless that number is large.
    """
    columns, is_safe = a.shape[-1], None
    if is_single and columns >= _FEWEST_SQUARED_COLUMNS:
        lower, info = Cholesky()(_lower_gram(a))
        is_safe = (info == 0) & (_condition_bound(lower) < _LARGEST_SQUARED_CONDITION)
        quick = lower.mT, Substitute(False)(lower.expand(*b.shape[:-2], columns, columns), a.mT @ b)
        if _may_skip(is_safe):
            return quick
    r, reflectors = _reflected(a, b)
    sides = Reflect(True)(*reflectors, b)[..., :columns, :]
    if is_safe is None:
        return r, sides
    return quick[0].where(is_safe[..., None, None], r), quick[1].where(is_safe[..., None, None], sides)


def _lower_gram(a: Tensor) -> Tensor:
    """`a.mT @ a`, with zeros for the quarter that lies wholly above the diagonal."""
    half = a.shape[-1] // 2
    left, right = a[..., :half], a[..., half:]
    return ops.cat([ops.constant_pad_nd(left.mT @ left, (0, right.shape[-1])), right.mT @ a], -2)


def _shortest_solution(
    a: Tensor, b: Tensor, ratio: float, wants_values: bool, is_single: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """As `_solve_triangle`, for any matrix."""
    rows, columns = a.shape[-2:]
    if b.shape[-2] != rows:
        raise RuntimeError(f"lstsq: a system of shape {list(a.shape)} does not fit sides of shape {list(b.shape)}.")
    b = b.expand(*broadcast_shape("lstsq", a.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    if rows >= columns:
        return _solve_triangle(*_square_system(a, b, is_single), True, ratio, wants_values)
    r, reflectors = _reflected(a.mH, b)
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
    x, rank, values = _shortest_solution(a.detach(), b.detach(), ratio, wants_values, A.dtype is dtypes.float32)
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
