"""Normalisation of `(images, channels, *space)` tensors: by batch, by group and by instance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan, sqrt
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, Gradients
from evenflame._core.native import remembered
from evenflame._core.operators import function
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels import channel_norm as kernels
from evenflame._ops.normalization.base import check_parameters, second_derivatives, statistic_type
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.reductions.base import widened
from evenflame._ops.views import Reshape


def _like_first(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[dtypes.dtype], dtypes.dtype]:
    """The others may be float32 beside a 16-bit first operand."""
    return [dtypes.at_least_float32(operands[0].dtype)] * len(operands), operands[0].dtype


GAIN = Pointwise(
    "batch_norm_gain",
    lambda variance, weight, eps: 1 / sqrt(variance + eps) * weight,
    lambda grad, variance, eps, result: -0.5 * grad * result / (variance + eps),
    lambda grad, variance, eps: grad / (variance + eps).sqrt(),
    promotion=_like_first,
)
STANDARDIZE = Pointwise(
    "batch_norm_inference",
    kernels.normalized,
    lambda grad, gain: grad * gain,
    lambda grad, gain: -grad * gain,
    lambda grad, x, mean: grad * (widened(x) - mean),
    lambda grad: grad,
    promotion=_like_first,
)
BLEND = Pointwise(
    "running_average",
    lambda old, new, momentum, factor: (1 - momentum) * old + momentum * (new * factor),
    promotion=_like_first,
)


def _image_like(x: TensorType) -> TensorType:
    return x.in_order(channels_last_order(x.ndim)) if x.is_channels_last else x.new()


@record
class ChannelNorm(Primitive):
    """From input, weight and bias to the result, the mean, the biased variance and `1 / sqrt(variance + eps)`."""

    groups: int | None
    """Statistics are those of each group of channels in each image, or if None of each channel in the batch."""
    eps: float
    saved_operands = (0, 1)
    saved_outputs = (1, 3)

    @property
    def name(self) -> str:
        return "batch_norm" if self.groups is None else "group_norm"

    def infer(self, x: TensorType, weight: TensorType | None, bias: TensorType | None) -> tuple[TensorType, ...]:
        check_parameters(self.name, x, x.shape[1:2], weight=weight, bias=bias)
        statistic = statistic_type(x, x.shape[1:2] if self.groups is None else (x.shape[0], self.groups))
        return _image_like(x), statistic, statistic, statistic

    def lower(self, plan: Plan, x: Buffer, weight: Buffer | None, bias: Buffer | None, out: Any) -> None:
        kernels.channel_norm(plan, x, weight, bias, self.eps, out[0], out[1:], self.groups)

    def vjp(self, call: Call, grad: Tensor | None, *_: Tensor | None) -> Gradients:
        if grad is None:
            return None, None, None
        return ChannelNormGradients(self.groups, self.eps)(grad, *call.operands[:2], call.outputs[1], call.outputs[3])

    def independent_dims(self, *operands: TensorType | None) -> list[Axis]:
        return [Axis((1, 0, 0), (1, 0, 0, 0)) if self.groups is None else Axis((0, None, None), (0, 0, 0, 0))]


@record
class ChannelNormGradients(Primitive):
    """From the result's gradient, the input, the weight, the mean and the scale to the three gradients."""

    groups: int | None
    eps: float
    saved_operands = (0, 1, 2)

    def infer(self, grad: TensorType, x: TensorType, *others: TensorType | None) -> tuple[TensorType, ...]:
        return _image_like(x), *[statistic_type(x, x.shape[1:2])] * 2

    def lower(
        self, plan: Plan, grad: Buffer, x: Buffer, weight: Buffer | None, mean: Buffer, scale: Buffer, out: Any
    ) -> None:
        kernels.channel_norm_gradients(plan, grad, x, (mean, scale), weight, out, self.groups)

    def vjp(self, call: Call, *outer: Tensor | None) -> Gradients:
        grad, x, weight = call.operands[:3]
        images, channels, *space = x.shape
        groups = self.groups or channels
        shape = images, groups, channels // groups, math.prod(space)

        def grouped(part: Any) -> Any:
            return None if part is None else part.reshape((*shape[1:3], 1) if part.ndim == 1 else shape)

        dims = (0, 3) if self.groups is None else (2, 3)
        of_grad, of_x, of_weight = second_derivatives(
            grouped(grad), grouped(x), grouped(weight), [*map(grouped, outer)], dims, self.eps
        )
        of_weight = None if of_weight is None else of_weight.sum((0, 3)).flatten()
        return of_grad.reshape(x.shape), of_x.reshape(x.shape), of_weight, None, None

    def independent_dims(self, *operands: TensorType | None) -> list[Axis]:
        return [Axis((1, 1, 0, 0, 0), (1, 0, 0))] if self.groups is None else []


def _check_channels(name: str, x: TensorType) -> None:
    if x.ndim < 2:
        raise RuntimeError(f"{name}: the input needs a batch and a channel dimension, but has shape {list(x.shape)}.")


@remembered
def _checked_alignment(name: str, x: TensorType, *parameters: TensorType | None) -> Reshape:
    weight, bias, mean, variance = parameters
    _check_channels(name, x)
    if (mean is None) != (variance is None):
        raise ValueError(f"{name}: give both running_mean and running_var, or neither.")
    check_parameters(name, x, x.shape[1:2], running_mean=mean, running_var=variance, weight=weight, bias=bias)
    return Reshape((x.shape[1], *[1] * (x.ndim - 2)))


def _along_channels(name: str, x: Tensor, *parameters: Tensor | None) -> Reshape:
    """Check the weight, the bias and the running statistics. The view makes one broadcast against `x`."""
    return _checked_alignment(name, x._type, *[None if each is None else each._type for each in parameters])


def _check_count(name: str, count: int, x: Tensor) -> None:
    if count == 1:
        raise ValueError(
            f"{name}: expected more than 1 value per channel when training, but got shape {list(x.shape)}."
        )


def _update_running(running: Sequence[Any], mean: Tensor, variance: Tensor, count: int, momentum: float) -> None:
    """`variance` is the biased one of `count` values, and the running one is unbiased."""
    BLEND(running[0], mean.detach(), momentum, 1.0, out=running[0])
    BLEND(running[1], variance.detach(), momentum, count / (count - 1), out=running[1])


def _with_running_statistics(
    name: str, x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, eps: float, aligned: Reshape
) -> Tensor:
    if mean is None or variance is None:
        raise RuntimeError(f"{name}: running_mean and running_var must be given in evaluation mode.")
    gain = GAIN(aligned(widened(variance)), 1.0 if weight is None else aligned(weight), eps)
    return STANDARDIZE(x, aligned(mean), gain, 0.0 if bias is None else aligned(bias))


@function
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """`nn.functional.batch_norm`, with the arguments in another order."""
    if input.shape == (0,):
        return input.clone()
    aligned = _along_channels("batch_norm", input, weight, bias, running_mean, running_var)
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, but got {eps}.")
    if not training:
        return _with_running_statistics("batch_norm", input, running_mean, running_var, weight, bias, eps, aligned)
    _check_count("batch_norm", input.shape[0] * math.prod(input.shape[2:]), input)
    return with_batch_statistics(input, weight, bias, running_mean, running_var, momentum, eps)[0]


def with_batch_statistics(
    x: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the scale. Any running statistics are updated."""
    _check_channels("batch_norm", x._type)
    result, mean, variance, scale = ChannelNorm(None, float(eps))(x, weight, bias)
    if running_mean is not None and (count := x.shape[0] * math.prod(x.shape[2:])) > 1:
        _update_running((running_mean, running_var), mean, variance, count, momentum)
    return result, mean, scale


@function
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """`nn.functional.instance_norm`, with the arguments in another order."""
    aligned = _along_channels("instance_norm", input, weight, bias, running_mean, running_var)
    if not use_input_stats:
        return _with_running_statistics("instance_norm", input, running_mean, running_var, weight, bias, eps, aligned)
    count = math.prod(input.shape[2:])
    _check_count("instance_norm", count, input)
    result, mean, variance, _ = ChannelNorm(input.shape[1], float(eps))(input, weight, bias)
    if running_mean is not None and input.numel():
        _update_running((running_mean, running_var), mean.mean(0), variance.mean(0), count, momentum)
    return result


@function
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Normalise each of `num_groups` runs of channels in each image. `weight` and `bias` are per channel."""
    _check_channels("group_norm", input._type)
    if num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(f"group_norm: the channels of shape {list(input.shape)} do not form {num_groups} groups.")
    return ChannelNorm(num_groups, float(eps))(input, weight, bias)[0]
