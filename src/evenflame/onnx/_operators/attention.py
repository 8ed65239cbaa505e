"""Attention, as the operator and as the products and softmax that exporters write for it."""

from __future__ import annotations

import math
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.nn import functional as F
from evenflame.onnx._operators.registry import TRANSLATIONS, translates
from evenflame.onnx._operators.shapes import pad_with


def _is_plain(node: Any) -> bool:
    """The other forms run as the standard spells them out."""
    neutral = {"softcap": 0, "left_window_size": -1, "right_window_size": -1, "softmax_precision": 1}
    options = all(neutral[x.name] == (x.f or x.i) for x in node.attribute if x.name in neutral)
    return options and not any(node.input[6:]) and not any(node.output[3:])


def split_heads(x: Tensor, count: int) -> Tensor:
    """From (batch, length, heads * width) to (batch, heads, length, width), unless it has that shape already."""
    return x if x.ndim == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


@translates("Attention", accepts=_is_plain)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    **neutral: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = split_heads(query, q_num_heads), split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    past = 0 if past_key is None else past_key.shape[2]
    if past_key is not None and past_value is not None:
        k, v = ef.cat([past_key, k], 2), ef.cat([past_value, v], 2)
    if mask is not None:
        mask = mask if mask.dtype is ef.bool else mask.to(q.dtype)
        mask = pad_with(mask, [0], [k.shape[2] - mask.shape[-1]], 0 if mask.dtype is ef.bool else -math.inf)
    if is_causal and (past or mask is not None):
        seen, is_causal = ef.ones(q.shape[2], k.shape[2], dtype=ef.bool).tril(past), 0
        mask = seen if mask is None else mask & seen if mask.dtype is ef.bool else mask.where(seen, -math.inf)
    mask = mask if mask is None or mask.dtype is ef.bool else finite_mask(mask)
    shared = q.shape[1] != k.shape[1]
    y = F.scaled_dot_product_attention(q, k, v.to(q.dtype), mask, 0, bool(is_causal), scale=scale, enable_gqa=shared)
    return y if query.ndim == 4 else y.transpose(1, 2).flatten(2), k, v


@translates("evenflame.FiniteMask")
def finite_mask(mask: Tensor) -> Tensor:
    """Our attention takes the lowest number to hide a key, but in ONNX a row of nothing else weighs all keys alike."""
    limits = ef.finfo(mask.dtype)
    if not mask.numel():
        return mask
    return ef.where(mask.amax(-1, True) == limits.min, mask * (1 - limits.eps), mask)


@translates("evenflame.Attention")
def recognised_attention(
    query: Tensor, transposed_key: Tensor, value: Tensor, mask: Tensor | None = None, *, scale: float, softmax: Any
) -> Tensor:
    """`softmax(query @ transposed_key * scale + mask) @ value`, where `softmax` holds that node's attributes."""
    options = dict(softmax)
    if min(query.ndim, transposed_key.ndim, value.ndim) >= 2:
        batch = ef.broadcast_shapes(query.shape[:-2], transposed_key.shape[:-2])
        scores = (*batch, query.shape[-2], transposed_key.shape[-1])
        over_keys = options.get("axis", -1 if options["opset"] >= 13 else 1) in (-1, len(scores) - 1)
        if over_keys and (mask is None or ef.broadcast_shapes(mask.shape, scores) == scores):
            mask = mask if mask is None or mask.ndim >= 2 else mask.reshape(1, -1)
            return F.scaled_dot_product_attention(query, transposed_key.mT, value, mask, scale=scale)
    logits = query @ transposed_key * scale
    return TRANSLATIONS["Softmax"].function(logits if mask is None else logits + mask, **options) @ value


@translates("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    cos, sin = ((table if positions is None else table[positions])[:, None, :, : width // 2] for table in (cos, sin))
    pair = -1 if interleaved else -2
    real, imaginary = heads[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair)
    turned = ef.stack([cos * real - sin * imaginary, sin * real + cos * imaginary], pair).flatten(-2)
    y = turned if width == heads.shape[-1] else ef.cat([turned, heads[..., width:]], -1)
    return y if x.ndim == 4 else y.transpose(1, 2).flatten(2)
