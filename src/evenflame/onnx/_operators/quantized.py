"""Quantisation and the integer products, which accumulate exactly."""

from __future__ import annotations

from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._operators.convolution import conv
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._operators.shapes import along
from evenflame.onnx._tensors import DTYPES


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, given for the tensor, for an axis or for blocks, shaped to broadcast with `x`."""
    if block_size:
        return parameter.index_select(axis, ef.arange(x.size(axis)) // block_size)
    return parameter.reshape(()) if parameter.numel() == 1 else along(parameter, axis, x.ndim)


def _saturated(scaled: Tensor, zero_point: Tensor | int, dtype: ef.dtype) -> Tensor:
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
        return _saturated(scaled, 0, DTYPES.get(output_dtype, ef.uint8))
    return _saturated(scaled, _spread(zero_point, x, axis, block_size).float(), zero_point.dtype)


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
    centred = x if zero_point is None else x.int() - _spread(zero_point, x, axis, block_size).int()
    return (centred.float() * _spread(scale, x, axis, block_size).float()).to(DTYPES.get(output_dtype, scale.dtype))


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = ef.where(high == low, 1, (high - low) / 255)
    zero_point = _saturated(-low / scale, 0, ef.uint8)
    return _saturated(x / scale, zero_point.float(), ef.uint8), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    """In float64, where sums of products of bytes are exact."""
    return x.double() if zero_point is None else x.double() - _per_line(zero_point, x, axis).double()


def _per_line(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return parameter if parameter.ndim > 1 else _spread(parameter, x, axis)


@translates("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return (_centred(a, a_zero, -2) @ _centred(b, b_zero, -1)).long().int()


@translates("ConvInteger")
def conv_integer(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **window: Any
) -> Tensor:
    return conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), **window).long().int()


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
    return _saturated(sums * scale, _per_line(y_zero, sums, -2).float(), y_zero.dtype)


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
    return _saturated(sums * scale, y_zero.reshape(()).float(), y_zero.dtype)
