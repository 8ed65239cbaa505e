"""The forms of attention that ONNX Runtime's transformer optimizer and model builder write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.nn import functional as F
from evenflame.onnx._known import Known
from evenflame.onnx._operators.attention import finite_mask, rotary_embedding, split_heads
from evenflame.onnx._operators.contrib.quantized import matmul_integer_to_float
from evenflame.onnx._operators.indexing import gather
from evenflame.onnx._operators.products import matmul
from evenflame.onnx._operators.registry import extension
from evenflame.onnx._operators.shapes import pad_with

_DEFAULT_MASK_FILTER = -10000.0


def _visible_keys(mask: Tensor, batch: int, keys: int) -> Tensor:
    """A padding mask in any of its forms, as booleans that broadcast to (batch, heads, queries, keys)."""
    if mask.ndim == 2:
        return (mask > 0)[:, None, None]
    if mask.ndim == 3:
        return (mask > 0)[:, None]
    if mask.ndim != 1 or mask.shape[0] not in (batch, 2 * batch):
        raise NotImplementedError(f"a padding mask of shape {list(mask.shape)} is not built.")
    # Where each sequence ends, and then perhaps where each starts.
    places = ef.arange(keys)
    visible = places < mask[:batch, None]
    if mask.shape[0] != batch:
        visible = visible & (places >= mask[batch:, None])
    return visible[:, None, None]


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    padding: Tensor | None,
    bias: Tensor | None,
    *,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> Tensor:
    """From operands of shape (batch, heads, length, width) to a result of (batch, length, heads * width)."""
    queries, keys = query.shape[2], key.shape[2]
    mask = bias
    if padding is not None:
        penalty = query.new_zeros(()).where(_visible_keys(padding, query.shape[0], keys), mask_filter_value)
        mask = penalty if mask is None else mask + penalty
    if mask is not None:
        mask = finite_mask(mask)
    if unidirectional:
        seen = ef.arange(keys) <= ef.arange(queries)[:, None] + (keys - queries)
        mask = seen if mask is None else mask.where(seen, -math.inf)
    y = F.scaled_dot_product_attention(query, key, value, mask, scale=scale or None)
    return y.transpose(1, 2).flatten(2)


def _self_attention(
    projected: Tensor,
    widths: Sequence[int],
    heads: int,
    padding: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    outputs: int,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    parts = projected.split(list(widths), -1) if widths else projected.chunk(3, -1)
    query, key, value = (split_heads(part, heads) for part in parts)
    if past is not None:
        key, value = ef.cat([past[0], key], 2), ef.cat([past[1], value], 2)
    y = _attend(query, key, value, padding, bias, **options)
    return y if outputs == 1 else (y, ef.stack([key, value]))


_UNSHARED = {"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0}


@extension("com.microsoft.Attention", outputs=2, only=_UNSHARED)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    outputs: int,
    num_heads: int,
    mask_filter_value: float = _DEFAULT_MASK_FILTER,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    options = {"scale": scale, "mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    projected = matmul(x, weights, bias)
    return _self_attention(projected, qkv_hidden_sizes, num_heads, mask_index, past, attention_bias, outputs, **options)


@extension("com.microsoft.QAttention", outputs=2, only=_UNSHARED)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    outputs: int,
    num_heads: int,
    mask_filter_value: float = _DEFAULT_MASK_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    options = {"scale": scale, "mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, (), num_heads, mask_index, past, None, outputs, **options)


@extension("com.microsoft.MultiHeadAttention", outputs=3)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _DEFAULT_MASK_FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    # Packed operands have the shape (batch, length, heads, 3 or 2, width).
    if key is None:
        query, key, value = (part.flatten(2) for part in query.unbind(3))
    elif value is None:
        key, value = (part.flatten(2) for part in key.unbind(3))
    assert value is not None
    if bias is not None:
        width = query.shape[-1]
        query = query + bias[:width]
        if key.ndim == 3:  # Keys and values that are already in heads come from a cache, and have their bias.
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    query, key, value = (split_heads(x, num_heads) for x in (query, key, value))
    if past_key is not None and past_value is not None:
        key, value = ef.cat([past_key, key], 2), ef.cat([past_value, value], 2)
    options: dict[str, Any] = {"scale": scale, "mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    return _attend(query, key, value, key_padding_mask, attention_bias, **options), key, value


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int, width: int = 0) -> Tensor:
    """`x` is in heads, and `positions` has the shape (batch or 1, length)."""
    rows = gather(cos, positions), gather(sin, positions)
    return rotary_embedding(x, *rows, interleaved=interleaved, rotary_embedding_dim=width or 2 * cos.shape[-1])


@extension("com.microsoft.RotaryEmbedding", only={"scale": 1.0})
def contrib_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,  # It only lets a sequence be longer than the tables.
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[-1]))
    if position_ids.ndim < 2:  # One number is the position of the first token.
        position_ids = position_ids.reshape(1, 1) + ef.arange(heads.shape[2])
    y = _rotated(heads, position_ids, cos, sin, interleaved, rotary_embedding_dim)
    return y if x.ndim == 4 else y.transpose(1, 2).flatten(2)


def _written_to_cache(past: Tensor | None, new: Tensor, positions: Tensor, length: int) -> Tensor:
    """A cache of `length` slots, which holds the past up to `positions`, `new` there, and zeros after."""
    if past is None:
        cache = new.new_zeros(*new.shape[:2], length, new.shape[3])
    else:
        is_past = ef.arange(length)[:, None] < positions[:, None, :1, None]
        cache = pad_with(past, [0, 0], [length - past.shape[2], 0]).where(is_past, 0)
    return cache.scatter(2, positions[:, None, :, None].expand(new.shape), new)


def _attention_by_formula(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float, sink: Tensor | None
) -> Tensor:
    """For what the attention kernel lacks: capped scores, and a sink that takes weight but has no value."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (scale or 1 / math.sqrt(query.shape[-1]))
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    scores = scores.where(mask, -math.inf) if mask.dtype is ef.bool else scores + mask
    if sink is None:
        return scores.softmax(-1) @ value
    sinks = sink.reshape(-1, 1, 1).expand(*scores.shape[:-1], 1)
    return ef.cat([scores, sinks], -1).softmax(-1)[..., :-1] @ value


_PLAIN_CACHE = {"causal": 1, "qk_output": 0, "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"}


@extension("com.microsoft.GroupQueryAttention", outputs=3, only=_PLAIN_CACHE)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Known,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Causal attention with a cache, in which each sequence has its own length and is padded on the right."""
    if key is None or value is None:
        query, key, value = split_heads(query, num_heads + 2 * kv_num_heads).split([num_heads, *[kv_num_heads] * 2], 1)
    query, key, value = split_heads(query, num_heads), split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    new, total = query.shape[2], total_length.number
    ends = last_positions.reshape(-1, 1).long() + 1
    # A prompt starts at 0, even in a sequence that is shorter than the others.
    positions = (ends - new).clamp(min=0) + ef.arange(new)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the inputs cos_cache and sin_cache.")
        angles = positions if position_ids is None else position_ids
        query, key = (_rotated(x, angles, cos, sin, rotary_interleaved) for x in (query, key))
    slots = total if past_key is None else max(total, past_key.shape[2])
    keys = _written_to_cache(past_key, key, positions, slots)
    values = _written_to_cache(past_value, value, positions, slots)

    places, own = ef.arange(total), positions[:, None, :, None]
    mask = (places <= own) & (places < ends[:, None, None])
    if local_window_size >= 0:
        mask = mask & (places > own - local_window_size)
    if attention_bias is not None:
        mask = finite_mask(attention_bias[..., :total]).where(mask, -math.inf)
    operands = query, keys[:, :, :total], values[:, :, :total], mask
    sink = query.new_zeros(1) if head_sink is None and smooth_softmax == 1 else head_sink
    if softcap or sink is not None:
        y = _attention_by_formula(*operands, scale, softcap, sink)
    else:
        y = F.scaled_dot_product_attention(*operands, scale=scale or None, enable_gqa=True)
    return y.transpose(1, 2).flatten(2), keys, values
