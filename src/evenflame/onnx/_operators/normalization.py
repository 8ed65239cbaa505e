"""The normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame._core.dtypes import at_least_float32
from evenflame.nn import functional as F
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._operators.shapes import dims_of, pad_with
from evenflame.onnx._tensors import DTYPES


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """16-bit operators compute in float32 anyway, so only a wider type needs a conversion."""
    return x.double() if choice("stash_type", stash_type, DTYPES) is ef.float64 else x


def _fits(parameter: Tensor | None, x: Tensor, shape: tuple[int, ...]) -> bool:
    return parameter is None or (parameter.shape == shape and parameter.dtype is x.dtype)


def _affine(y: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@translates("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor | tuple[Tensor, ...]:
    if outputs > 1 and not training_mode:
        raise NotImplementedError("the training outputs of operator sets before 14 are not built.")
    if x.ndim == 1 or not spatial:
        # A vector is a batch of one channel, and without `spatial` each position is a channel of its own.
        parameters = (part.reshape(-1) for part in (scale, bias, mean, variance))
        options: dict[str, Any] = {"epsilon": epsilon, "momentum": momentum, "training_mode": training_mode}
        results = batch_normalization(x.reshape(x.shape[0], scale.numel()), *parameters, outputs=outputs, **options)
        return results.reshape(x.shape) if isinstance(results, Tensor) else (results[0].reshape(x.shape), *results[1:])
    if not training_mode:
        return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    batch_variance, batch_mean = ef.var_mean(x.to(mean.dtype), [0, *range(2, x.ndim)], correction=0)
    return (
        F.batch_norm(x, batch_mean, batch_variance, scale, bias, eps=epsilon),
        mean * momentum + batch_mean * (1 - momentum),
        variance * momentum + batch_variance * (1 - momentum),
    )


@translates("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return ef.group_norm(x, x.shape[1], scale, bias, epsilon)


@translates("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, opset: int, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if opset < 21:
        scale, bias = (p[:, None].expand(-1, x.shape[1] // num_groups).reshape(-1) for p in (scale, bias))
    wide = _stashed(x, stash_type)
    return ef.group_norm(wide, num_groups, scale.to(wide.dtype), bias.to(wide.dtype), epsilon).to(x.dtype)


@translates("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor | tuple[Tensor, ...]:
    wide, shape = _stashed(x, stash_type), x.shape[axis:]
    if _fits(scale, wide, shape) and _fits(bias, wide, shape):
        y = F.layer_norm(wide, shape, scale, bias, epsilon).to(x.dtype)
    else:
        y = _affine(F.layer_norm(wide, shape, eps=epsilon).to(x.dtype), scale, bias)
    if outputs == 1:
        return y
    variance, mean = ef.var_mean(x.to(DTYPES[stash_type]), dims_of(None, x.ndim)[axis:], correction=0, keepdim=True)
    return y, mean, (variance + epsilon).sqrt().reciprocal()


@translates("evenflame.LayerNormalization")
def recognised_layer_normalization(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, axes: Sequence[int], epsilon: float
) -> Any:
    dims = sorted(dims_of(axes, x.ndim))
    if dims == (last := list(range(x.ndim - len(dims), x.ndim))):
        return layer_normalization(x, scale, bias, outputs=1, axis=last[0], epsilon=epsilon)
    moved = x.movedim(dims, last)
    return _affine(F.layer_norm(moved, moved.shape[last[0] :], eps=epsilon).movedim(last, dims), scale, bias)


@translates("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide, shape = _stashed(x, stash_type), x.shape[axis:]
    if _fits(scale, wide, shape):
        return F.rms_norm(wide, shape, scale, epsilon)
    return F.rms_norm(wide, shape, eps=epsilon).to(scale.dtype) * scale


@translates("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = ef.linalg.vector_norm(x, p, axis, True)
    return ef.where(norm == 0, 0, x / norm)


@translates("LRN")
def local_response(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    wide, spatial = x.to(at_least_float32(x.dtype)), [0] * (x.ndim - 2)
    squares = pad_with(wide * wide, [(size - 1) // 2, *spatial], [size // 2, *spatial])
    return (wide / (squares.unfold(1, size, 1).sum(-1) * (alpha / size) + bias).pow(beta)).to(x.dtype)


@translates("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Tensor:
    ignored = x.shape[1] if ignore_index is None else ignore_index
    return F.nll_loss(x, target.long(), weight, ignore_index=ignored, reduction=reduction)
