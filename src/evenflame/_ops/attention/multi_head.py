"""`multi_head_attention_forward`: projections into heads, attention in each, and a projection back."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._core import dtypes
from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.attention.primitives import Attend
from evenflame._ops.attention.scaled import default_scale, draw_for_dropout
from evenflame._ops.attention.weights import dropped, probabilities
from evenflame._ops.products.matrices import linear

_NAME = "multi_head_attention_forward"


def _check_inputs(query: Tensor, key: Tensor, value: Tensor, features: int, heads: int) -> None:
    shapes = f"query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)}"
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
        raise AssertionError(f"{_NAME}: {shapes} must all have 3 dimensions, or 2 without a batch.")
    if query.shape[-1] != features or features % heads:
        raise AssertionError(f"{_NAME}: expected {features} features in {heads} equal heads, but got {shapes}.")
    if key.shape[:-1] != value.shape[:-1]:
        raise AssertionError(f"{_NAME}: key and value must have one length and batch, but got {shapes}.")
    if query.shape[1:-1] != key.shape[1:-1]:
        raise RuntimeError(f"{_NAME}: the batches of {shapes} differ in size.")


def _batch_first(x: Tensor) -> Tensor:
    return x.transpose(0, 1) if x.ndim == 3 else x.unsqueeze(0)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, length, features) to (batch, heads, length, features of one)."""
    return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2)


def _project(
    inputs: Sequence[Tensor], packed: Tensor | None, separate: Sequence[Tensor | None], bias: Tensor | None
) -> Sequence[Tensor]:
    if packed is not None and inputs[0] is inputs[1] is inputs[2]:
        return linear(_batch_first(inputs[0]), packed, bias).chunk(3, -1)
    weights = [x for x in separate if x is not None] if packed is None else packed.chunk(3)
    if len(weights) != 3:
        raise AssertionError(f"{_NAME}: expected in_proj_weight or, with use_separate_proj_weight, all three others.")
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return [linear(_batch_first(x), weight, part) for x, weight, part in zip(inputs, weights, biases, strict=True)]


def _static(name: str, given: Tensor, like: Tensor) -> Tensor:
    batch, heads, _, features = like.shape
    if given.ndim != 3 or (given.shape[0], given.shape[2]) != (batch * heads, features):
        raise AssertionError(f"{_NAME}: {name} must have shape [{batch * heads}, *, {features}], not {given._type}.")
    return given.unflatten(0, (batch, heads))


def _joined_masks(
    attn_mask: Tensor | None, padding: Tensor | None, scores_shape: Sequence[int], is_batched: bool
) -> Tensor | None:
    """One mask as the primitive takes it. Here True hides a key, and there it shows one."""
    batch, heads, queries, keys = scores_shape
    masks = []
    if attn_mask is not None:
        if attn_mask.shape not in (allowed := ((queries, keys), (batch * heads, queries, keys))):
            raise RuntimeError(f"{_NAME}: attn_mask has shape {tuple(attn_mask.shape)}, not one of {allowed}.")
        masks.append(attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (batch, heads)))
    if padding is not None:
        if padding.shape != (expected := (batch, keys) if is_batched else (keys,)):
            raise AssertionError(f"{_NAME}: key_padding_mask has shape {tuple(padding.shape)}, not {expected}.")
        masks.append(padding.reshape(batch, 1, 1, keys))
    flags, biases = [x for x in masks if x.dtype is dtypes.bool], [x for x in masks if x.is_floating_point()]
    if len(flags) + len(biases) < len(masks):
        raise AssertionError(f"{_NAME}: masks must be bool or floating-point, but got {[x.dtype for x in masks]}.")
    if flags and biases:
        return biases[0].where(~flags[0], -math.inf)
    if len(masks) == 2:
        return biases[0] + biases[1] if biases else ~(flags[0] | flags[1])
    return biases[0] if biases else ~flags[0] if flags else None


def _with_visible_keys(mask: Tensor, count: int) -> Tensor:
    return ops.cat([mask, mask.new_full((*mask.shape[:-1], count), mask.dtype is dtypes.bool)], -1)


@overridable
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The function behind `nn.MultiheadAttention`, on inputs of shape (length, batch, features) or without a batch.

    The output has the same bits with or without `need_weights`. `is_causal` only describes `attn_mask`.
    """
    _check_inputs(query, key, value, embed_dim_to_check, num_heads)
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: is_causal needs attn_mask too. Use Transformer.generate_square_subsequent_mask.")
    if (bias_k is None) != (bias_v is None) or not (bias_k is None or static_k is static_v is None):
        raise AssertionError(f"{_NAME}: bias_k and bias_v come together, and not with static_k or static_v.")
    packed, separate = in_proj_weight, (q_proj_weight, k_proj_weight, v_proj_weight)
    projected = _project((query, key, value), None if use_separate_proj_weight else packed, separate, in_proj_bias)
    queries, keys, values = (_split_heads(x, num_heads) for x in projected)
    keys = keys if static_k is None else _static("static_k", static_k, keys)
    values = values if static_v is None else _static("static_v", static_v, values)
    mask = _joined_masks(attn_mask, key_padding_mask, (*queries.shape[:3], keys.shape[2]), query.ndim == 3)

    added = [] if bias_k is None or bias_v is None else [(bias_k.view(1, 1, -1), bias_v.view(1, 1, -1))]
    added += [(keys.new_zeros(1, 1, embed_dim_to_check),) * 2] if add_zero_attn else []
    for pair in added:
        new_key, new_value = (_split_heads(x.to(keys.dtype), num_heads).expand(len(keys), -1, -1, -1) for x in pair)
        keys, values = ops.cat([keys, new_key], 2), ops.cat([values, new_value], 2)
    if added and mask is not None:
        mask = _with_visible_keys(mask, len(added))

    scale, draw = default_scale(queries), draw_for_dropout(dropout_p if training else 0)
    attended = Attend(False, scale)(queries, keys, values, mask, *draw)[0]
    output = linear(attended.transpose(1, 2).flatten(2), out_proj_weight, out_proj_bias)
    output = output.transpose(0, 1) if query.ndim == 3 else output.squeeze(0)
    if not need_weights:
        return output, None
    weights = dropped(probabilities(queries, keys, mask, False, scale), *draw)
    weights = (weights.mean(1) if average_attn_weights else weights).to(queries.dtype)
    return output, weights if query.ndim == 3 else weights.squeeze(0)
