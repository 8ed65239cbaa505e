"""Convolutions, plain and transposed."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame._codegen.symbolic import fixed
from evenflame.nn import functional as F
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import translates
from evenflame.onnx._operators.shapes import along, pad_with
from evenflame.onnx._operators.windows import Ints, explicit_window, pads_to_same, window_over


def of_rank(family: str, rank: int) -> Callable[..., Tensor]:
    if not 1 <= rank <= 3:
        raise NotImplementedError(f"only 1, 2 or 3 spatial dimensions are built, not {rank}.")
    return getattr(F, f"{family}{rank}d")


def kernel_of(weight: Tensor, declared: Ints | None) -> Ints:
    if declared and tuple(declared) != weight.shape[2:]:
        raise ValueError(f"kernel_shape is {list(declared)}, but the weight has shape {list(weight.shape)}.")
    return weight.shape[2:]


@translates("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_over(x.shape[2:], kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    padding = window.before
    if padding != window.after:
        x, padding = pad_with(x, window.before, window.after), [0] * len(padding)
    return of_rank("conv", x.ndim - 2)(x, weight, bias, window.strides, padding, window.dilations, group)


@translates("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    rank, sizes = x.ndim - 2, x.shape[2:]
    window = explicit_window(kernel_of(weight, kernel_shape), strides, dilations, None if auto_pad == "VALID" else pads)
    extra, convolve = np.array(output_padding or [0] * rank), of_rank("conv_transpose", rank)
    if output_shape or pads_to_same(auto_pad):
        totals = np.array(window.spans) + extra - window.strides
        if output_shape:
            totals += np.array(list(map(fixed, sizes))) * window.strides - output_shape[-rank:]
        window = window.split_padding(np.maximum(totals, 0).tolist(), more_after=auto_pad == "SAME_UPPER")
        extra = extra + np.maximum(-totals, 0)
    beyond = (extra + window.before - np.array(window.after)).tolist()
    if all(0 <= amount < stride for amount, stride in zip(beyond, window.strides, strict=True)):
        return convolve(x, weight, bias, window.strides, window.before, beyond, group, window.dilations)
    whole = convolve(x, weight, None, window.strides, 0, 0, group, window.dilations)
    y = pad_with(whole, [-amount for amount in window.before], (extra - window.after).tolist())
    return y if bias is None else y + along(bias, 1, y.ndim)


@translates("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Known,
    block_shape: Known,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = explicit_window(block_shape.numbers, strides, dilations, pads)
    rank, padded = len(window.kernel), (np.array(image_shape.numbers) + window.before + window.after).tolist()
    places = ef.arange(math.prod(padded)).reshape(padded)
    for dim, (span, stride, dilation) in enumerate(zip(window.spans, window.strides, window.dilations, strict=True)):
        places = places.unfold(dim, span, stride)[..., ::dilation]
    places = places.permute(*range(rank, 2 * rank), *range(rank)).reshape(-1)
    columns = x.reshape(x.shape[0], -1, places.numel())
    image = columns.new_zeros(*columns.shape[:2], math.prod(padded)).index_add(2, places, columns)
    return pad_with(image.unflatten(2, padded), [-n for n in window.before], [-n for n in window.after])
