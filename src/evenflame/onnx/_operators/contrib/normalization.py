"""Layer norms with the addition or the embeddings before them."""

from __future__ import annotations

from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._operators.indexing import gather
from evenflame.onnx._operators.normalization import layer_normalization, rms_normalization
from evenflame.onnx._operators.quantized import dequantize_linear
from evenflame.onnx._operators.registry import extension
from evenflame.onnx._operators.shapes import dims_of


@extension("SimplifiedLayerNormalization", outputs=2)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, outputs: int, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor | tuple[Tensor, Tensor]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if outputs == 1:
        return y
    mean_square = x.float().square().mean(dims_of(None, x.ndim)[axis:], True)
    return y, (mean_square + epsilon).rsqrt()


def _omits_statistics(node: Any) -> bool:
    """Only training reads a skip norm's mean and deviation."""
    return not any(node.output[1:3])


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    # The bias is that of the layer which made `x`, so it goes first, as it did before they were fused.
    return (x if bias is None else x + bias) + skip


@extension("com.microsoft.SkipLayerNormalization", outputs=4, accepts=_omits_statistics)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Any, ...]:
    total = _skip_sum(x, skip, bias)
    return layer_normalization(total, gamma, beta, outputs=1, epsilon=epsilon), None, None, total


@extension("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4, accepts=_omits_statistics)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    total = _skip_sum(x, skip, bias)
    return rms_normalization(total, gamma, epsilon=epsilon), None, None, total


def _mask_index(ids: Tensor, mask: Tensor | None) -> Tensor:
    """The length of each sequence."""
    return ids.new_zeros(ids.shape[0], dtype=ef.int32) if mask is None else (mask == 1).sum(1).int()


@extension("com.microsoft.EmbedLayerNormalization", outputs=3)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # It only says whether the second output is used.
) -> tuple[Any, ...]:
    total = gather(words, ids) + gather(positions, ef.arange(ids.shape[1]) if position_ids is None else position_ids)
    if segments is not None and segment_ids is not None:
        total = total + gather(segments, segment_ids)
    return layer_normalization(total, gamma, beta, outputs=1, epsilon=epsilon), _mask_index(ids, mask), total


@extension("com.microsoft.QEmbedLayerNormalization", outputs=2)
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *encodings: Tensor,
    epsilon: float = 1e-12,
) -> tuple[Any, ...]:
    """`encodings` are the scales of the five quantized tensors, and then their zero points."""
    word, position, segment, gain, shift = zip(encodings[:5], encodings[5:], strict=True)
    total = dequantize_linear(gather(words, ids), *word)
    total = total + dequantize_linear(gather(positions, ef.arange(ids.shape[1])), *position)
    if segments is not None and segment_ids is not None:
        total = total + dequantize_linear(gather(segments, segment_ids), *segment)
    affine = dequantize_linear(gamma, *gain), dequantize_linear(beta, *shift)
    return layer_normalization(total, *affine, outputs=1, epsilon=epsilon), _mask_index(ids, mask)
