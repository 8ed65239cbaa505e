"""What attention layers that were derived from PyTorch's call."""

import math
from typing import Any

import evenflame
from evenflame import Tensor
from evenflame.nn import grad
from evenflame.nn.functional import linear
from evenflame.overrides import (
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
)

__all__ = [
    "grad",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
]


def _none_or_dtype(input: Tensor | None) -> Any:
    return None if input is None else input.dtype


def _canonical_mask(
    mask: Tensor | None, mask_name: str, other_type: Any, other_name: str, target_type: Any, check_other: bool = True
) -> Tensor | None:
    """A mask to add to the scores."""
    if mask is None or mask.is_floating_point():
        return mask
    return evenflame.zeros_like(mask, dtype=target_type).masked_fill(mask, -math.inf)


def _in_projection(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w_q: Tensor,
    w_k: Tensor,
    w_v: Tensor,
    b_q: Tensor | None = None,
    b_k: Tensor | None = None,
    b_v: Tensor | None = None,
) -> tuple[Tensor, ...]:
    return linear(q, w_q, b_q), linear(k, w_k, b_k), linear(v, w_v, b_v)


def _in_projection_packed(q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Tensor | None = None) -> tuple[Tensor, ...]:
    return tuple(map(linear, (q, k, v), w.chunk(3), [None] * 3 if b is None else b.chunk(3)))


def _mha_shape_check(
    query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None, attn_mask: Tensor | None, num_heads: int
) -> bool:
    """Whether the inputs have a batch dimension."""
    rank = query.ndim
    masks_fit = key_padding_mask is None or key_padding_mask.ndim == rank - 1
    if attn_mask is not None:
        masks_fit &= attn_mask.ndim == 2 or (attn_mask.ndim == 3 and (rank == 3 or len(attn_mask) == num_heads))
    if rank not in (2, 3) or key.ndim != rank or value.ndim != rank or not masks_fit:
        raise AssertionError(f"attention: the keys, values or masks do not fit a query of shape {list(query.shape)}.")
    return rank == 3
