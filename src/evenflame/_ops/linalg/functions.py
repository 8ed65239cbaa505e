"""Functions of matrices and vectors."""

from __future__ import annotations

import math
from operator import index, mul

from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.linalg.base import as_float64, identity_like
from evenflame._ops.linalg.batches import few_at_a_time
from evenflame._ops.linalg.orthogonal import MatrixExp
from evenflame._ops.linalg.spectra import svdvals
from evenflame._ops.linalg.systems import inv, inv_ex
from evenflame._ops.reductions.fused import sum_in_one_pass
from evenflame._ops.reductions.matrix_norms import matrix_norm


@overridable
@few_at_a_time
def matrix_exp(A: Tensor) -> Tensor:
    """Return the exponential of each matrix."""
    is_short = isinstance(A, Tensor) and A.is_floating_point() and A.itemsize == 2
    wide = as_float64("matrix_exp", A.float() if is_short else A, square=True)
    return MatrixExp(A.dtype is not wide.dtype)(wide).to(A.dtype)


@overridable
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Multiply each matrix by itself `n` times, or its inverse if `n` is negative."""
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"matrix_power: expected square matrices, but got shape {list(input.shape)}.")
    if index(n) == 0:
        return input.clone().copy_(identity_like(input, input.shape[-1]))
    result = base = inv(input) if n < 0 else input.clone()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@overridable
@few_at_a_time
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """Return each matrix's norm times that of its inverse."""
    a, dtype = as_float64("cond", A), A.dtype.to_real()
    if p is None or p in (2, -2):
        if not (values := svdvals(a)).shape[-1]:
            return A.new_zeros(A.shape[:-2], dtype=dtype)
        return (values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]).to(dtype)
    inverse, info = inv_ex(a)
    is_singular = info != 0
    product = matrix_norm(a, p) * matrix_norm(inverse.masked_fill(is_singular[..., None, None], 0), p)
    return product.masked_fill(is_singular, math.inf).to(dtype)


@overridable
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Return the cross products of vectors of 3 along `dim`."""
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3 or input.dtype is not other.dtype:
        raise RuntimeError(f"cross: expected like vectors of 3 along {dim}, but got {input._type} and {other._type}.")
    (a, b, c), (x, y, z) = input.unbind(dim), other.unbind(dim)
    return ops.stack([b * z - c * y, c * x - a * z, a * y - b * x], dim)


@overridable
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Return the dot products of vectors along `dim`, with `x` conjugated."""
    return sum_in_one_pass(mul, (x.conj(), y), dim, keepdim=False)


@overridable
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return a view of each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)


@overridable
def vander(x: Tensor, N: int | None = None) -> Tensor:
    """Return the powers 0 to `N - 1` of each element, along a new last dimension."""
    column = ops.atleast_1d(x).unsqueeze(-1)
    if (count := column.shape[-2] if N is None else N) < 0:
        raise RuntimeError(f"vander: N must not be negative, but got {N}.")
    factors = ops.cat([ops.ones_like(column), column.expand(*column.shape[:-1], count)], -1)
    return factors[..., :count].cumprod(-1)
