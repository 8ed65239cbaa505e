"""The whole matrix of attention weights, in operators: for callers who ask to see it, and for second derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.limits import finfo
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.random.dropout import DROPOUT
from evenflame._ops.reductions.base import widened


def probabilities(query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    """In float32 or wider. A query with every key masked gets zeros."""
    scores = widened(query) @ widened(key).mT * scale
    if mask is None and not is_causal:
        return scores.softmax(-1)
    seen = scores.new_ones(scores.shape[-2:], dtype=dtypes.bool)
    seen = seen.tril() if is_causal else seen
    if mask is not None and mask.is_floating_point():
        scores, mask = scores + mask, ~(mask <= finfo(mask.dtype).min)
    seen = seen if mask is None else seen & mask
    sees_any = seen.any(-1, keepdim=True)
    return scores.where(seen, -math.inf).where(sees_any, 0).softmax(-1).where(sees_any, 0)


def dropped(weights: Tensor, probability: float | None, *draw: Any) -> Tensor:
    return weights if probability is None else DROPOUT(weights, probability, *draw)


def second_derivatives(
    operands: Sequence[Any], outer: Sequence[Tensor | None], is_causal: bool, scale: float
) -> tuple[Tensor, ...]:
    """Differentiate `AttendGradient` with respect to query, key, value, mask and the output's gradient.

    `outer` holds the gradients of its results: those of the query, key, value and perhaps the mask.
    """
    query, key, value, grad = (widened(x) for x in (*operands[:3], operands[6]))
    mask, draw = operands[3], operands[-3:]
    weights = probabilities(query, key, mask, is_causal, scale)
    weights = weights.expand(broadcast_shape("attention", weights.shape, (*grad.shape[:-1], 1)))
    of_query, of_key, of_value = (
        x.new_zeros(x.shape) if part is None else widened(part)
        for x, part in zip((query, key, value), outer, strict=False)
    )

    def average(values: Tensor) -> Tensor:
        return (weights * values).sum(-1, keepdim=True)

    weight_grads = dropped(grad @ value.mT, *draw)
    centred = weight_grads - average(weight_grads)
    score_grads = weights * centred

    of_score_grads = (of_query @ key.mT + query @ of_key.mT) * scale
    if len(outer) > 3 and outer[3] is not None:
        of_score_grads = of_score_grads + outer[3]
    shift = average(of_score_grads)
    of_products = dropped(weights * (of_score_grads - shift), *draw)
    of_weights = of_score_grads * centred - weight_grads * shift + dropped(grad @ of_value.mT, *draw)
    of_scores = weights * (of_weights - average(of_weights))
    return (
        (of_scores @ key + score_grads @ of_key) * scale,
        (of_scores.mT @ query + score_grads.mT @ of_query) * scale,
        of_products.mT @ grad,
        of_scores,
        of_products @ value + dropped(weights, *draw) @ of_value,
    )
