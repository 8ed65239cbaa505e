"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math

from evenflame._core import dtypes
from evenflame._core.operators import ops, overridable
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.eager import is_eager
from evenflame._ops.linalg.base import AssertFactored, as_float64, diagonal_of, identity_like
from evenflame._ops.linalg.batches import few_at_a_time
from evenflame._ops.linalg.elimination import (
    LU,
    TINY_PIVOT,
    Cholesky,
    Substitute,
    inverse_of_lower,
    inverted,
    permuted,
    solved,
)
from evenflame._ops.linalg.known_derivatives import Inverse, LogDeterminant, Solution
from evenflame._ops.ordering.ranks import WITH_GRADIENT_OF
from evenflame._ops.return_types import _named as named

_CholeskyEx, _InvEx = named("linalg_cholesky_ex", "L info"), named("linalg_inv_ex", "inverse info")
_Factor, _FactorEx = named("linalg_lu_factor", "LU pivots"), named("linalg_lu_factor_ex", "LU pivots info")
_PLU, _SolveEx = named("linalg_lu", "P L U"), named("linalg_solve_ex", "result info")
_Slogdet, _Unpacked = named("linalg_slogdet", "sign logabsdet"), named("lu_unpack", "P L U")

_ORDERS_KEPT_EXACT = 2
_LEAST_SHARE_LEFT = 1e-6
"""A pivot that has cancelled to less than this share of its terms counts as zero in derivatives."""


def _in_one_batch(name: str, A: Tensor, B: Tensor) -> tuple[Tensor, Tensor]:
    if A.shape[-1] != B.shape[-2]:
        raise RuntimeError(f"{name}: a system of shape {list(A.shape)} does not fit sides of shape {list(B.shape)}.")
    batch = broadcast_shape(name, A.shape[:-2], B.shape[:-2])
    return A.expand(*batch, *A.shape[-2:]), B.expand(*batch, *B.shape[-2:])


@overridable
@few_at_a_time
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """Solve `A @ X = B`, or `X @ A = B` if not `left`, reading one triangle of `A`."""
    name = "solve_triangular"
    a, b = as_float64(name, A, square=True), as_float64(name, B, like=A)
    if left:
        return Substitute(bool(upper), bool(unitriangular))(*_in_one_batch(name, a, b)).to(A.dtype)
    return Substitute(not upper, bool(unitriangular))(*_in_one_batch(name, a.mT, b.mT)).mT.to(A.dtype)


@overridable
@few_at_a_time
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Return the Cholesky factor, and for each matrix 0 or the order of its first minor that is not positive."""
    a = as_float64("cholesky", input, square=True)
    factor, info = Cholesky()(a.mH if upper else a)
    if check_errors:
        AssertFactored("cholesky: the input is not positive-definite")(info == 0)
    return _CholeskyEx((factor.mH if upper else factor).to(input.dtype), info)


@overridable
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """Return the lower triangular `L` with `L @ L.mH = input`, or its transpose."""
    return cholesky_ex(input, upper=upper, check_errors=True)[0]


@few_at_a_time
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X = input`, given the Cholesky factor of `A`."""
    name = "cholesky_solve"
    factor, sides = _in_one_batch(name, as_float64(name, input2, square=True), as_float64(name, input, like=input2))
    lower = factor.mH if upper else factor
    return Substitute(True)(lower.mH, Substitute(False)(lower, sides)).to(input.dtype)


@few_at_a_time
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of the matrix that has this Cholesky factor."""
    factor = as_float64("cholesky_inverse", input, square=True)
    lower = factor.mH if upper else factor
    return Substitute(True)(lower.mH, inverse_of_lower(lower, unit=False)).to(input.dtype)


def _has_closed_form(*operands: Tensor) -> bool:
    """Whether a derivative is needed, and `known_derivatives` can give it."""
    return not operands[0].is_complex() and any(x._may_be_differentiated() for x in operands)


@overridable
@few_at_a_time
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Return `lu_factor`, and for each matrix 0 or the number of its first pivot that is zero."""
    if not pivot:
        raise NotImplementedError("lu_factor: LU without pivoting is not implemented, as in PyTorch on a CPU.")
    factors, pivots, info = LU()(as_float64("lu_factor", A))
    if check_errors:
        AssertFactored("the input matrix is singular: elimination met a pivot of zero")(info == 0)
    return _FactorEx(factors.to(A.dtype), pivots, info)


@overridable
def lu_factor(A: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor]:
    """Return both triangular factors in one matrix, and the row exchanged at each step, counted from 1."""
    return _Factor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Return P, L and U from the results of `lu_factor`."""
    as_float64("lu_unpack", LU_data)
    rows, k = LU_data.shape[-2], min(LU_data.shape[-2:])
    P = L = U = LU_data.new_empty(0)
    identity = identity_like(LU_data, rows)
    if unpack_pivots:
        P = permuted(identity.expand(*LU_data.shape[:-1], rows), LU_pivots, back=True)
    if unpack_data:
        L, U = LU_data[..., :k].tril(-1) + identity[:, :k], LU_data[..., :k, :].triu()
    return _Unpacked(P, L, U)


@overridable
def lu(A: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """Return a permutation and two triangular matrices, with `P @ L @ U = A`."""
    return _PLU(*lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2]))


@overridable
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """Solve `A @ X = B`, or `X @ A = B` if not `left`, given `lu_factor(A)`. `adjoint` transposes `A`."""
    factors, b = as_float64("solve", LU, square=True), as_float64("solve", B, like=LU)
    if pivots.shape != LU.shape[:-1]:
        raise ValueError(f"lu_solve: pivots of shape {list(pivots.shape)} do not fit factors of {list(LU.shape)}.")
    factors, b = _in_one_batch("solve", factors, b if left else b.mH)
    x = solved(factors, pivots, b, adjoint=left == adjoint)
    return (x if left else x.mH).to(B.dtype)


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or B.shape == A.shape[:-1]


@overridable
@few_at_a_time
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Return `solve`, and for each matrix 0 unless it is singular."""
    a = as_float64("solve", A, square=True)
    if (is_vector := holds_vectors(A, B)) and not left:
        raise RuntimeError("solve: with left=False, B must be matrices. Use B.unsqueeze(-2).")
    b = as_float64("solve", B.unsqueeze(-1) if is_vector else B, like=A)
    is_closed = left and a.shape[:-2] == b.shape[:-2] and _has_closed_form(a, b)
    factors, pivots, info = lu_factor_ex(a.detach() if is_closed else a, check_errors=check_errors)
    x = lu_solve(factors, pivots, b.detach() if is_closed else b, left=left)
    if is_closed:
        x = Solution()(a, b, x, factors, pivots)
    return _SolveEx((x.squeeze(-1) if is_vector else x).to(A.dtype), info)


@overridable
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solve `A @ X = B`, or `X @ A = B` if not `left`."""
    return solve_ex(A, B, left=left, check_errors=True)[0]


@overridable
@few_at_a_time
def inv_ex(A: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """Return the inverse, and for each matrix 0 unless it is singular."""
    a = as_float64("inv", A, square=True)
    is_closed = _has_closed_form(a)
    factors, pivots, info = lu_factor_ex(a.detach() if is_closed else a, check_errors=check_errors)
    inverse = inverted(factors, pivots)
    return _InvEx((Inverse()(a, inverse) if is_closed else inverse).to(A.dtype), info)


@overridable
def inv(A: Tensor) -> Tensor:
    """Return the inverse of each matrix."""
    return inv_ex(A, check_errors=True)[0]


def _signed_pivots(factors: Tensor, order: Tensor, *unused: Tensor) -> Tensor:
    """From what `LU` gives, numbers whose product is the determinant."""
    unmoved = ops.arange(1, factors.shape[-1] + 1, dtype=dtypes.int32, device=factors.device)
    return ops.where(order == unmoved, diagonal_of(factors), -diagonal_of(factors))


@overridable
@few_at_a_time
def det(A: Tensor) -> Tensor:
    """Return the determinant of each matrix."""
    wide = as_float64("det", A, square=True)
    factors, order, _ = LU()(wide)
    pivots = _signed_pivots(factors, order)
    value = pivots.detach().prod(-1) + 0.0
    if factors._may_be_differentiated():
        value = WITH_GRADIENT_OF(value, _smooth_det(wide, factors.detach(), order, pivots, _ORDERS_KEPT_EXACT))
    return value.to(A.dtype)


def _smooth_det(A: Tensor, factors: Tensor, order: Tensor, pivots: Tensor, depth: int) -> Tensor:
    """The determinant in a form whose derivatives stay accurate at a singular matrix.

    Those of the LU factors divide by the pivots. But a determinant is linear in a change of rank one, so it is the mean
    of those of `A + E` and `A - E`, and `E` can move the worst pivot well away from zero.
    """
    product = (pivots + (pivots == 0).double() * TINY_PIVOT).prod(-1)
    if not depth or not A.numel():
        return product
    lower = factors.tril(-1) + identity_like(factors, A.shape[-1])
    terms = (lower * factors.triu().mT).abs().sum(-1)  # The size of those that each pivot is the sum of.
    share, worst = (diagonal_of(factors).abs() / terms).nan_to_num(0.0).min(-1)
    is_singular = share < _LEAST_SHARE_LEFT
    if is_eager(A) and not is_singular.any():
        return product
    chosen = ops.arange(A.shape[-1], device=A.device) == worst.unsqueeze(-1)
    step = chosen * terms.where(terms > 0, A.detach().abs().amax((-2, -1)).unsqueeze(-1).clamp(min=TINY_PIVOT))
    change = permuted(lower * step.unsqueeze(-2), order, back=True)
    both = ops.stack([A + change, A - change])
    factors, order, _ = LU()(both)
    moved = _smooth_det(both, factors.detach(), order, _signed_pivots(factors, order), depth - 1)
    return moved.mean(0).where(is_singular, product)


@overridable
@few_at_a_time
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    """Return the determinant's sign, and the logarithm of its magnitude."""
    is_closed = _has_closed_form(a := as_float64("slogdet", A, square=True))
    pivots = _signed_pivots(*LU()(a.detach() if is_closed else a))
    sign, size = pivots.sgn().prod(-1) + 0.0, pivots.abs().log().sum(-1)
    if is_closed:
        sign, size = LogDeterminant()(a, sign, size)
    return _Slogdet(sign.to(A.dtype), size.to(A.dtype.to_real()))


def logdet(input: Tensor) -> Tensor:
    """Return the logarithm of the determinant, which is NaN if that is negative."""
    sign, size = slogdet(input)
    if input.is_complex():
        return ops.complex(size, sign.angle())
    return size + ops.zeros_like(size).masked_fill(sign < 0, math.nan)


@overridable
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """Return the inverse for `tensordot` over `ind` dimensions."""
    rows, columns = input.shape[:ind], input.shape[ind:]
    if ind <= 0 or rows.numel() != columns.numel():
        raise RuntimeError(f"tensorinv: shape {list(input.shape)} is not square when split after {ind} dimensions.")
    return inv(input.reshape(rows.numel(), rows.numel())).reshape(columns + rows)


@overridable
def tensorsolve(A: Tensor, B: Tensor, dims: tuple[int, ...] | None = None) -> Tensor:
    """Solve `tensordot(A, X, X.ndim) = B`, after moving `dims` of `A` to the end."""
    moved = A.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else A
    shape = moved.shape[B.ndim :]
    if shape.numel() != B.numel() or moved.numel() != B.numel() ** 2:
        raise RuntimeError(f"tensorsolve: shapes {list(A.shape)} and {list(B.shape)} do not make a square system.")
    return solve(moved.reshape(B.numel(), B.numel()), B.flatten()).reshape(shape)
