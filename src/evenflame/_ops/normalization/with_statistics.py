"""The normalisations that also return the mean and `1 / sqrt(variance + eps)`. Only a group's have a gradient."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.operators import function, ops
from evenflame._core.shapes import as_sizes
from evenflame._core.tensor import Tensor
from evenflame._ops.normalization import channels
from evenflame._ops.normalization.layers import LayerNorm


def _with(result: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return result, mean.detach().to(result.dtype), scale.detach().to(result.dtype)


@function
def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `layer_norm` and its statistics."""
    return _with(*LayerNorm(as_sizes([normalized_shape]), float(eps), centres=True)(input, weight, bias))


@function
def native_group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, N: int, C: int, HxW: int, group: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `group_norm` of `N` images of `C` channels of `HxW` pixels, and its statistics."""
    result = channels.group_norm(input.reshape(N, C, HxW), group, weight, bias, eps)
    variance, mean = ops.var_mean(input.reshape(N, group, C // group * HxW), 2, correction=0)
    return result.view(input.shape), mean, (variance + eps).rsqrt()


@function
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `batch_norm` and the batch's statistics, which are empty unless `training`."""
    if training:
        return _with(*channels.with_batch_statistics(input, weight, bias, running_mean, running_var, momentum, eps))
    result = channels.batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)
    return result, input.new_empty(0), input.new_empty(0)
