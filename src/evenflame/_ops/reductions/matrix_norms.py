"""The norms of `linalg` that treat two dimensions as a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._core import dtypes
from evenflame._core.operators import ops, overridable
from evenflame._core.shapes import Dims, wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._ops.reductions.base import converted
from evenflame._ops.reductions.norms import vector_norm


@overridable
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return the Frobenius norm, the nuclear one, or the greatest column sum (1), row sum (inf) or singular value (2).

    A negative `ord` gives the least.
    """
    if A.ndim < 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm: expected two dimensions, but got shape {list(A.shape)} and dim={dim}.")
    rows, columns = wrap_dims("matrix_norm", dim, A.ndim)
    if ord == "fro":
        return vector_norm(A, 2, dim, keepdim, dtype=dtype, out=out)
    if ord in ("nuc", 2, -2):
        values = ops.svd(converted(A, dtype).movedim((rows, columns), (-2, -1)))[1]
        result = values.amin(-1) if ord == -2 else values.amax(-1) if ord == 2 and values.shape[-1] else values.sum(-1)
        result = result[..., None, None].movedim((-2, -1), (rows, columns)) if keepdim else result
        return result if out is None else out._receive("matrix_norm", result, resize=True)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"matrix_norm: there is no norm of order {ord!r}.")
    summed, compared = (rows, columns) if abs(ord) == 1 else (columns, rows)
    sums = vector_norm(A, 1, summed, keepdim=True, dtype=dtype)
    # The greatest of no sums is zero, as their total is.
    extreme = sums.amin if ord < 0 else sums.amax if A.shape[compared] else sums.sum
    result = extreme((rows, columns), keepdim)
    return result if out is None else out._receive("matrix_norm", result, resize=True)


@overridable
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return `vector_norm` over one dimension, or `matrix_norm` over two. Without `ord` it is Euclidean."""
    dims = wrap_dims("norm", dim, input.ndim)
    if ord is None or (len(dims) < 2 and not isinstance(ord, str)):
        return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype, out=out)
    return matrix_norm(input, ord, dims, keepdim, dtype=dtype, out=out)
