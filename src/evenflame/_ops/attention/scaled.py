"""`scaled_dot_product_attention`."""

from __future__ import annotations

import math
from typing import Any

from evenflame._codegen.symbolic import sym_float, sym_sqrt
from evenflame._core.generator import next_draw
from evenflame._core.operators import overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.attention.primitives import NAME, Attend
from evenflame._ops.outputs import writable
from evenflame._ops.products.matrices import check_tensors


def default_scale(query: Tensor) -> float:
    return 1 / sym_sqrt(query.shape[-1] or 1)


def draw_for_dropout(probability: float) -> tuple[Any, ...]:
    """The primitive's last three operands."""
    if not 0 <= probability <= 1:
        raise RuntimeError(f"{NAME}: dropout_p must be between 0 and 1, but got {probability}.")
    return (float(probability), *next_draw()) if probability else (None, None, None)


def _shared_heads(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The keys and values, with as many heads as each other."""
    if min(query.ndim, key.ndim, value.ndim) < 3 or any(query.shape[-3] % (x.shape[-3] or 1) for x in (key, value)):
        raise RuntimeError(
            f"{NAME}: with enable_gqa, the heads (dimension -3) of key {list(key.shape)} and value "
            f"{list(value.shape)} must divide those of query {list(query.shape)}."
        )
    heads = math.lcm(key.shape[-3], value.shape[-3])
    key, value = (x if x.shape[-3] == heads else x.repeat_interleave(heads // x.shape[-3], -3) for x in (key, value))
    return key, value


def _in_groups(x: Tensor | None, heads: int, groups: int) -> Tensor | None:
    if x is None or x.ndim < 3:
        return x
    if x.shape[-3] not in (1, heads):
        raise RuntimeError(f"{NAME}: attn_mask {list(x.shape)} does not broadcast to the query's {heads} heads.")
    return x.unflatten(-3, (groups, heads // groups) if x.shape[-3] == heads else (1, 1))


@overridable
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `dropout(softmax(query @ key.mT * scale + attn_mask)) @ value`, in memory linear in the lengths.

    A boolean mask is True where a key takes part. With `is_causal`, query i sees no key after i. With
    `enable_gqa`, consecutive query heads share a key and value head. A query that sees no key gives zeros.

    Args:
        query: `(*, heads, L, E)`.
        key: `(*, heads, S, E)`.
        value: `(*, heads, S, V)`. The result is `(*, heads, L, V)`.
        attn_mask: broadcasts to `(*, heads, L, S)`.
        dropout_p: applies whatever the module's mode is, so pass 0 in evaluation.
        scale: by default `1 / sqrt(E)`.

    Example:
        >>> query = key = value = ef.randn(2, 4, 10, 16)
        >>> F.scaled_dot_product_attention(query, key, value, is_causal=True).shape
        torch.Size([2, 4, 10, 16])
    """
    check_tensors(NAME, query, key, value, query if attn_mask is None else attn_mask)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise RuntimeError(
            f"{NAME}: query, key and value need a length and features, but got shapes "
            f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}."
        )
    if attn_mask is not None and attn_mask.ndim < 2:
        attn_mask = attn_mask.reshape(1, -1)
    attend = Attend(bool(is_causal), default_scale(query) if scale is None else sym_float(scale))
    result = _attended(attend, query, key, value, attn_mask, dropout_p, enable_gqa)
    is_saved = result._may_be_differentiated()
    if is_saved and not _is_fused_in_pytorch(query, key, value, attn_mask, dropout_p, enable_gqa):
        return writable(result)
    return result


def _is_fused_in_pytorch(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_p: float, enable_gqa: bool
) -> bool:
    """If so, it too saves the result for the backward pass, and no program changes that in place: a copy is spared."""
    if dropout_p or not query.ndim == key.ndim == value.ndim == 4 or query.shape[-1] != value.shape[-1]:
        return False
    if mask is not None and (mask.requires_grad or mask.ndim == 3):
        return False
    shared = 1 if enable_gqa else 2
    return all(x.shape[:shared] == query.shape[:shared] and x.stride(-1) == 1 for x in (query, key, value))


def _attended(
    attend: Attend,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    enable_gqa: bool,
) -> Tensor:
    if enable_gqa:
        key, value = _shared_heads(query, key, value)
        if (heads := query.shape[-3]) != (groups := key.shape[-3]) > 1:
            grouped, mask = (_in_groups(x, heads, groups) for x in (query, attn_mask))
            operands = grouped, key.unsqueeze(-3), value.unsqueeze(-3), mask
            return attend(*operands, *draw_for_dropout(dropout_p))[0].flatten(-4, -3)
    return attend(query, key, value, attn_mask, *draw_for_dropout(dropout_p))[0]
