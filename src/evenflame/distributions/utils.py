"""Helpers for writing a distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame._core import dtypes
from evenflame._core.grad_mode import enable_grad
from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits", "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]  # fmt: skip

euler_constant = 0.5772156649015329


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Make tensors of one shape. Numbers take the dtype of the first tensor, or else the default one."""
    if not all(isinstance(x, (Tensor, Real)) or hasattr(x, "__torch_function__") for x in values):
        raise ValueError(f"expected tensors or numbers, but got {[type(x).__name__ for x in values]}.")
    first = next((x for x in values if isinstance(x, Tensor)), None)
    like = {"dtype": dtypes.get_default_dtype()} if first is None else {"dtype": first.dtype, "device": first.device}
    return tuple(ops.broadcast_tensors(*(ops.tensor(x, **like) if isinstance(x, Real) else x for x in values)))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities off 0 and 1, so that their logarithms are finite."""
    margin = finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """Return the elements on and below diagonal `diag` of each square matrix, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"a matrix of size {size} has no diagonal {diag}.")
    rows, columns = ops.tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Undo `tril_matrix_to_vec`, with zeros elsewhere."""
    count = vec.shape[-1]
    # A triangle with `side` rows holds them, less the corner that a diagonal above the main one leaves outside.
    outside = max(diag, 0) * (diag + 1)
    side = (math.isqrt(8 * (count + outside) + 1) - 1) // 2
    size = side - diag
    rows, columns = ops.tril_indices(size, size, diag, device=vec.device)
    if len(rows) != count:
        raise ValueError(f"{count} elements do not fill a matrix on and below diagonal {diag}.")
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., rows, columns] = vec
    return matrix


def _standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Tensor:
    return ops.empty(shape, dtype=dtype, device=device).normal_()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


class lazy_property(cached_property[Any]):
    """An attribute that is computed on first use, with gradients on, as later uses may need them."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        super().__init__(enable_grad()(wrapped))
        self.wrapped = wrapped
