"""Convolutions and products of bytes, and the conversions around them."""

import itertools

import numpy as np

from evenflame._kernels.convolution import Window
from evenflame._ops.quantized import (
    DEQUANTIZE,
    QUANTIZE,
    RESCALE,
    IntegerConvolution,
    IntegerLinear,
    QuantizationParameters,
)
from tests.table.case import AWKWARD, Case, Input, floats, given, integers


def _exact(name, run, *inputs, reference, batch=1):
    return Case(name, run, *inputs, reference=reference, batch=batch, grad=0, tolerance=0, like_torch=False)


def _operands(input_shape, weight_shape, small=False):
    return (
        integers(0, 256, *input_shape, dtype="uint8"),
        integers(*((-64, 65) if small else (-128, 128)), *weight_shape, dtype="int8"),
        given(77, "uint8"),
    )


def convolved(x, weight, zero, stride, padding, dilation, groups):
    """Tap by tap, in int64."""
    x = np.pad(x.astype(np.int64) - int(zero), [(0, 0), (0, 0), *[(padding, padding)] * (x.ndim - 2)])
    space = [
        (size - (taps - 1) * dilation - 1) // stride + 1
        for size, taps in zip(x.shape[2:], weight.shape[2:], strict=True)
    ]
    x, weight = x.reshape(len(x), groups, -1, *x.shape[2:]), weight.reshape(groups, -1, *weight.shape[1:])
    total = 0
    for tap in itertools.product(*map(range, weight.shape[3:])):
        box = [
            slice(at * dilation, at * dilation + (size - 1) * stride + 1, stride)
            for at, size in zip(tap, space, strict=True)
        ]
        total = total + np.einsum("ngc...,goc->ngo...", x[..., *box], weight[..., *tap].astype(np.int64))
    return total.reshape(len(x), -1, *space)


def _convolution(label, input_shape, weight_shape, stride=1, padding=0, dilation=1, groups=1, small=False):
    rank = len(input_shape) - 2
    window = Window((stride,) * rank, (padding,) * rank, (dilation,) * rank, groups)
    return _exact(
        f"integer_convolution-{label}",
        lambda t, *operands: IntegerConvolution(window, window.padding, small)(*operands),
        *_operands(input_shape, weight_shape, small),
        reference=lambda *operands: convolved(*operands, stride, padding, dilation, groups),
    )


def _linear(label, *inputs, small=False):
    return _exact(
        f"integer_linear-{label}",
        lambda t, *operands: IntegerLinear(small)(*operands),
        *inputs,
        reference=lambda x, weight, zero: (x.astype(np.int64) - int(zero)) @ weight.astype(np.int64).T,
    )


def _extremes(values, *shape, dtype):
    return Input(lambda rng: np.resize(np.repeat(values, shape[-1]), shape), dtype)


def _parameters(label, values):
    def reference(x):
        low, high = np.float32(x.min(initial=0)), np.float32(x.max(initial=0))
        scale = (high - low) / np.float32(255) or np.float32(1)
        return scale, np.rint(-low / scale)

    name = f"quantization_parameters-{label}"
    return _exact(name, lambda t, x: QuantizationParameters()(x), values, reference=reference, batch=0)


CASES = [
    _linear(
        "would_saturate_16_bits",
        _extremes([255, 0], 4, 64, dtype="uint8"),
        _extremes([-128, 127], 64, 64, dtype="int8"),
        given(0, "uint8"),
    ),
    _linear("ragged_edges", *_operands((3, 37, 45), (117, 45))),
    _linear(
        "largest_small_weights",
        _extremes([255, 0], 4, 64, dtype="uint8"),
        _extremes([-64, 64], 64, 64, dtype="int8"),
        given(0, "uint8"),
        small=True,
    ),
    _linear("small_weights", *_operands((3, 37, 45), (117, 45), small=True), small=True),
    _linear("no_terms", *_operands((3, 0), (5, 0))),
    _convolution("three_channels", (2, 3, 13, 17), (64, 3, 7, 7), stride=2, padding=3),
    _convolution("small_weights", (2, 6, 9, 11), (20, 3, 3, 3), padding=1, groups=2, small=True),
    _convolution("pointwise_strided", (2, 16, 9, 9), (48, 16, 1, 1), stride=2),
    _convolution("dilated_groups", (2, 18, 8, 9), (21, 6, 3, 2), padding=2, dilation=2, groups=3),
    _convolution("depthwise", (2, 20, 7, 7), (20, 1, 3, 3), padding=1, groups=20),
    _convolution("1d", (2, 8, 30), (32, 8, 5), stride=3),
    _convolution("3d", (2, 5, 4, 5, 6), (7, 5, 2, 3, 3), padding=1),
    _parameters("several_pieces", floats(3, 70, 190)),
    _parameters("negative", given([-3.0, -0.5])),
    _parameters("zeros", given([0.0, -0.0])),
    _exact(
        "quantize-ties_and_limits",
        lambda t, x: QUANTIZE(x, 2.0, 3.0),
        given([*AWKWARD, 0.25, 0.75, -0.25, -1.75, 125.75, 126.25, -7e6]),
        reference=lambda x: np.nan_to_num(np.clip(np.rint(2 * x) + 3, 0, 255)),
    ),
    _exact(
        "dequantize-per_channel",
        lambda t, x, scale: DEQUANTIZE(x, scale, 128.0),
        integers(0, 256, 5, 3, dtype="uint8"),
        given([0.5, 0.25, 3.0]),
        reference=lambda x, scale: (x.astype(np.float64) - 128) * scale,
    ),
    Case(
        "rescale-per_channel",
        lambda t, *operands: RESCALE(*operands),
        integers(-(1 << 30), 1 << 30, 5, 19, dtype="int32"),
        floats(19),
        floats(19),
        reference=lambda total, scale, shift: total * scale + shift,
        grad=0,
        like_torch=False,
    ),
]
