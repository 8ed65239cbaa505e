"""A convolution's gradients, without running the convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame._kernels.convolution import Window
from evenflame._ops.convolution.operators import Sizes, convolution_primitive
from evenflame._ops.convolution.primitives import WeightGradient, transposed_to

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _window(
    name: str, rank: int, input_size: Sequence[int], weight_size: Sequence[int], grad: Tensor, *settings: Any
) -> Window:
    primitive = convolution_primitive(rank, weight_size, *settings, None)
    expected = primitive.infer(grad._type.new(input_size), grad._type.new(weight_size), None).shape
    if grad.shape != expected:
        raise RuntimeError(f"{name}: grad_output must have shape {list(expected)}, but got {list(grad.shape)}.")
    return primitive.window


def _input_gradient(rank: int) -> Callable[..., Tensor]:
    def gradient(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's input, which has shape `input_size`."""
        window = _window(name, rank, input_size, weight.shape, grad_output, stride, padding, dilation, groups)
        return transposed_to(input_size[2:], grad_output, weight, window)

    gradient.__name__ = gradient.__qualname__ = name = f"conv{rank}d_input"
    return gradient


def _weight_gradient(rank: int) -> Callable[..., Tensor]:
    def gradient(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's weight, which has shape `weight_size`."""
        window = _window(name, rank, input.shape, weight_size, grad_output, stride, padding, dilation, groups)
        result: Tensor = WeightGradient.like(input._type.new(weight_size), window)(input, grad_output)
        return result

    gradient.__name__ = gradient.__qualname__ = name = f"conv{rank}d_weight"
    return gradient


conv1d_input, conv2d_input, conv3d_input = map(_input_gradient, (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = map(_weight_gradient, (1, 2, 3))
