"""Quantisation and the integer products, which accumulate exactly."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame._codegen.dot_products import LARGEST_SMALL_WEIGHT
from evenflame._codegen.weak import WeakSet
from evenflame._core.storage import Storage
from evenflame._kernels.convolution import Window
from evenflame._ops.quantized import (
    DEQUANTIZE,
    QUANTIZE,
    RESCALE,
    IntegerConvolution,
    IntegerLinear,
    QuantizationParameters,
)
from evenflame.onnx._operators.convolution import kernel_of
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._operators.shapes import along
from evenflame.onnx._operators.windows import Ints, window_over
from evenflame.onnx._tensors import DTYPES

_BYTES = (ef.uint8, ef.int8)

_small_weights: WeakSet[Storage] = WeakSet()


def note_if_small(weight: Tensor) -> None:
    """Let products with this constant use the kernel for weights of 7 bits, as `reduce_range` writes them."""
    values = weight._storage.as_bytes().view("int8")
    if values.min(initial=0) >= -LARGEST_SMALL_WEIGHT and values.max(initial=0) <= LARGEST_SMALL_WEIGHT:
        _small_weights.add(weight._storage)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, given for the tensor, for an axis or for blocks, shaped to broadcast with `x`."""
    if block_size:
        return parameter.index_select(axis, ef.arange(x.size(axis)) // block_size)
    return parameter.reshape(()) if parameter.numel() == 1 else along(parameter, axis, x.ndim)


def saturated(scaled: Tensor, zero_point: Tensor | int, dtype: ef.dtype) -> Tensor:
    if dtype is ef.uint8:
        return QUANTIZE(scaled, 1.0, zero_point)
    if dtype is ef.int8:
        return _moved_to(dtype, QUANTIZE(scaled, 1.0, zero_point + 128))
    limits = ef.iinfo(dtype)
    return (scaled.float().round() + zero_point).clamp(limits.min, limits.max).to(dtype)


@translates("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    exact = choice("precision", precision, DTYPES) if precision else scale.dtype
    exact = exact if exact.is_floating_point else ef.float32
    scaled = x.to(exact) / _spread(scale, x, axis, block_size).to(exact)
    if zero_point is None:
        return saturated(scaled, 0, DTYPES.get(output_dtype, ef.uint8))
    return saturated(scaled, _spread(zero_point, x, axis, block_size).float(), zero_point.dtype)


@translates("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if x.dtype in _BYTES:
        zero = 0.0 if zero_point is None else _spread(zero_point, x, axis, block_size).float()
        return DEQUANTIZE(x, _spread(scale, x, axis, block_size), zero).to(DTYPES.get(output_dtype, scale.dtype))
    centred = x if zero_point is None else x.int() - _spread(zero_point, x, axis, block_size).int()
    return (centred.float() * _spread(scale, x, axis, block_size).float()).to(DTYPES.get(output_dtype, scale.dtype))


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if x.dtype is ef.float32 and not x.requires_grad:
        scale, zero_point = QuantizationParameters()(x)
        return QUANTIZE(x / scale, 1.0, zero_point), scale, zero_point
    # The same in steps, through which the scale gets a gradient.
    low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = ef.where(high == low, 1, (high - low) / 255)
    zero_point = saturated(-low / scale, 0, ef.uint8)
    return saturated(x / scale, zero_point.float(), ef.uint8), scale, zero_point


def _per_line(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return parameter if parameter.ndim > 1 else _spread(parameter, x, axis)


def as_bytes(x: Tensor, zero_point: Tensor | None, dtype: ef.dtype) -> tuple[Tensor, Tensor | None]:
    """The same differences from the zero point, in uint8 or in int8."""
    if x.dtype not in _BYTES or (zero_point is not None and zero_point.dtype is not x.dtype):
        raise TypeError(f"expected int8 or uint8 with a zero point of the same type, but got {x._type}.")
    if x.dtype is dtype:
        return x, zero_point
    zero_point = x.new_zeros(()) if zero_point is None else zero_point
    return _moved_to(dtype, x), _moved_to(dtype, zero_point)


def _moved_to(dtype: ef.dtype, x: Tensor) -> Tensor:
    return (x.int() + (128 if dtype is ef.uint8 else -128)).to(dtype)


def _sums(
    primitive: IntegerLinear | IntegerConvolution,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    groups: int = 1,
) -> Tensor:
    """`weight_zero` is one number, or one for each of the weight's rows."""
    (x, x_zero), (weight, weight_zero) = as_bytes(x, x_zero, ef.uint8), as_bytes(weight, weight_zero, ef.int8)
    x_zero = x.new_zeros(()) if x_zero is None else x_zero.reshape(())
    primitive = replace(primitive, has_small_weights=weight._storage in _small_weights)
    sums: Tensor = primitive(x, weight, x_zero)
    if weight_zero is None:
        return sums
    inputs = primitive(x, weight.new_ones(groups, *weight.shape[1:]), x_zero)
    axis = -1 if isinstance(primitive, IntegerLinear) else 1
    inputs = inputs.repeat_interleave(weight.shape[0] // groups, axis) if groups > 1 else inputs
    return sums - inputs * _spread(weight_zero, sums, axis).int()


@translates("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    if a_zero is not None and a_zero.numel() != 1:
        column_sums = matmul_integer(a.new_ones(1, a.shape[-1]), b, None, b_zero)
        sums = matmul_integer(a, b, None, b_zero)
        return sums - (_per_line(a_zero, a, -2).int() * column_sums).reshape_as(sums)
    if b.ndim == 1:
        return matmul_integer(a, b.unsqueeze(-1), a_zero, b_zero).squeeze(-1)
    if b.ndim == 2:
        return _sums(IntegerLinear(), a, b.T, a_zero, b_zero)
    if a.ndim == 1:
        return matmul_integer(a.unsqueeze(0), b, a_zero, b_zero).squeeze(-2)
    batch, (rows, terms), columns = ef.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    if terms != b.shape[-2]:
        raise RuntimeError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied.")
    if not (count := math.prod(batch)) * rows * terms * columns:
        return a.new_zeros(*batch, rows, columns, dtype=ef.int32)
    # Each pair of matrices is one group of a convolution.
    x = a.expand(*batch, rows, terms).movedim(-2, 0).reshape(rows, count * terms, 1)
    weight = b.expand(*batch, terms, columns).mT.reshape(count * columns, terms, 1)
    b_zero = b_zero if b_zero is None or b_zero.numel() == 1 else b_zero.expand(*batch, 1, columns).reshape(-1)
    sums = _sums(IntegerConvolution(Window((1,), (0,), (1,), count), (0,)), x, weight, a_zero, b_zero, count)
    return sums.reshape(rows, *batch, columns).movedim(0, -2)


@translates("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    given = window_over(x.shape[2:], kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    window = Window(tuple(given.strides), tuple(given.before), tuple(given.dilations), group)
    return _sums(IntegerConvolution(window, tuple(given.after)), x, weight, x_zero, weight_zero, group)


@translates("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    scale = _per_line(a_scale, a, -2).float() * _per_line(b_scale, b, -1).float() / _per_line(y_scale, sums, -2).float()
    return saturated(sums * scale, _per_line(y_zero, sums, -2).float(), y_zero.dtype)


@translates("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    sums = conv_integer(x, weight, x_zero, weight_zero, **window)
    sums = sums if bias is None else sums + along(bias, 1, sums.ndim)
    scale = x_scale.reshape(()) * _spread(weight_scale, sums, 1) / y_scale.reshape(())
    return saturated(sums * scale, y_zero.reshape(()).float(), y_zero.dtype)


@translates("evenflame.DequantizedLayer")
def dequantized_layer(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor | None,
    bias: Tensor | None,
    *,
    window: tuple[tuple[str, Any], ...] | None,
) -> Tensor:
    """A convolution or, without a window, a product, of two tensors that a file dequantizes first."""
    if window is None:
        sums, axis = matmul_integer(x, weight, x_zero, weight_zero), -1
    else:
        sums, axis = conv_integer(x, weight, x_zero, weight_zero, **dict(window)), 1
    shift = 0.0 if bias is None else bias if window is None else along(bias, axis, sums.ndim)
    return RESCALE(sums, x_scale.reshape(()) * _spread(weight_scale, sums, axis), shift)


@translates("evenflame.Requantize")
def requantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """QuantizeLinear of an integer layer's result, where dividing would take longer than the layer."""
    return QUANTIZE(x, 1 / scale.reshape(()), zero_point.reshape(()).float())
