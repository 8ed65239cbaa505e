"""The convolution operators: reading their arguments, and choosing a primitive."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.native import remembered
from evenflame._core.operators import function
from evenflame._core.shapes import per_dim
from evenflame._core.tensor import Tensor
from evenflame._kernels.convolution import Window, with_best_method
from evenflame._ops.convolution.integers import convolve_integers
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution

Sizes = int | Sequence[int]

_LARGEST_SETTING = (1 << 31) - 1
_INTEGERS = frozenset((dtypes.uint8, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64))


def setting(name: str, argument: str, given: Sizes, rank: int, lowest: int) -> tuple[int, ...]:
    values = per_dim(name, argument, given, rank)
    if min(values) < lowest or max(values) > _LARGEST_SETTING:
        raise RuntimeError(f"{name}: {argument} must be from {lowest} to {_LARGEST_SETTING}, but got {list(values)}.")
    return values


def _named_padding(name: str, padding: str, window: Window, taps: Sequence[int]) -> list[tuple[int, ...]]:
    """Before and after each axis. An odd total leaves more after."""
    if padding not in ("same", "valid"):
        raise RuntimeError(f"{name}: padding must be 'same', 'valid' or numbers, but got {padding!r}.")
    if padding == "same" and max(window.stride) > 1:
        raise RuntimeError(f"{name}: padding='same' needs a stride of 1, but got {list(window.stride)}.")
    totals = [reach - 1 if padding == "same" else 0 for reach in window.reach(taps)]
    return [tuple((total + extra) // 2 for total in totals) for extra in (0, 1)]


@remembered
def convolution_primitive(
    rank: int,
    weight_shape: Sequence[int],
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None,
) -> Convolution | TransposedConvolution:
    """`output_padding` is None unless transposed."""
    name = f"conv{rank}d" if output_padding is None else f"conv_transpose{rank}d"
    if len(weight_shape) != rank + 2:
        raise RuntimeError(f"{name}: the weight must have {rank + 2} dimensions, but got shape {list(weight_shape)}.")
    if operator.index(groups) < 1:
        raise RuntimeError(f"{name}: groups must be positive, but got {groups}.")
    strides, dilations = setting(name, "stride", stride, rank, 1), setting(name, "dilation", dilation, rank, 1)
    window = with_best_method(Window(strides, (0,) * rank, dilations, int(groups)), tuple(weight_shape))
    if isinstance(padding, str):
        if output_padding is not None:
            raise TypeError(f"{name}: padding must be numbers, but got {padding!r}.")
        before, after = _named_padding(name, padding, window, weight_shape[2:])
    else:
        before = after = setting(name, "padding", padding, rank, 0)
    if output_padding is None:
        return Convolution(window._replace(padding=before), after)
    extra = setting(name, "output_padding", output_padding, rank, 0)
    if any(size >= max(others) for size, *others in zip(extra, strides, dilations, strict=True)):
        raise RuntimeError(
            f"{name}: output_padding must be smaller than stride or dilation, but got {list(extra)} "
            f"with stride {list(strides)} and dilation {list(dilations)}."
        )
    return TransposedConvolution(window._replace(padding=before), tuple(map(operator.sub, after, extra)))


def convolve(rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    if not (isinstance(input, Tensor) and isinstance(weight, Tensor) and (bias is None or isinstance(bias, Tensor))):
        kinds = ", ".join(type(x).__name__ for x in (input, weight, bias))
        raise TypeError(f"conv{rank}d: input, weight and bias must be tensors, but got {kinds}.")
    primitive = convolution_primitive(rank, weight.shape, *settings)
    is_single = input.ndim == rank + 1
    operands = input.unsqueeze(0) if is_single else input, weight, bias
    is_integer = input.dtype in _INTEGERS
    result: Tensor = convolve_integers(primitive, *operands) if is_integer else primitive(*operands)
    return result.squeeze(0) if is_single else result


@function
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide `weight`, `(out, in / groups, *taps)`, over `input`, `([batch,] in, length)`.

    Args:
        bias: `(out,)`.
        stride: the step between windows.
        padding: how much is added at both ends of each dimension, or "same" or "valid".
        dilation: the spacing of a window's elements.
        groups: into how many independent groups both sets of channels are split.

    Shape:
        Each size becomes `(size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1`.

    Example:
        >>> F.conv1d(ef.ones(2, 3, 8), ef.ones(16, 3, 3), padding=1).shape
        torch.Size([2, 16, 8])
    """
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, None)


@function
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide `weight`, `(out, in / groups, *taps)`, over `input`, `([batch,] in, height, width)`.

    Args:
        bias: `(out,)`.
        stride: the step between windows.
        padding: how much is added at both ends of each dimension, or "same" or "valid".
        dilation: the spacing of a window's elements.
        groups: into how many independent groups both sets of channels are split.

    Shape:
        Each size becomes `(size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1`.

    Example:
        >>> F.conv2d(ef.ones(2, 3, 8, 8), ef.ones(16, 3, 3, 3), padding=1).shape
        torch.Size([2, 16, 8, 8])
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, None)


@function
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide `weight`, `(out, in / groups, *taps)`, over `input`, `([batch,] in, depth, height, width)`."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, None)


@function
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`. `weight` is `(in, out / groups, *taps)`."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, output_padding)


@function
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`. `weight` is `(in, out / groups, *taps)`.

    Args:
        stride: the factor by which the input is spread out.
        padding: how much is cut from both ends of each dimension of the output.
        output_padding: how much is added back at the far end, where a stride leaves the size open.
        groups: into how many independent groups both sets of channels are split.
        dilation: the spacing of a window's elements.

    Example:
        >>> F.conv_transpose2d(ef.ones(2, 3, 8, 8), ef.ones(3, 16, 2, 2), stride=2).shape
        torch.Size([2, 16, 16, 16])
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, output_padding)


@function
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv3d`. `weight` is `(in, out / groups, *taps)`."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, output_padding)


@function
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    """Any convolution of a batch, in as many dimensions as `weight` implies."""
    if not 3 <= weight.ndim == input.ndim <= 5:
        raise RuntimeError(
            f"convolution: input and weight need 3, 4 or 5 dimensions each, but got {input._type} and {weight._type}."
        )
    extra = output_padding if transposed else None
    return convolve(weight.ndim - 2, input, weight, bias, stride, padding, dilation, groups, extra)
