"""The operators that ONNX Runtime's 8-bit quantizers write beside the standard's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._operators.elementwise import leaky_relu
from evenflame.onnx._operators.pooling import average_pool, global_average_pool, max_pool
from evenflame.onnx._operators.quantized import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    qlinear_conv,
    quantize_linear,
    saturated,
)
from evenflame.onnx._operators.recurrent import State, recur
from evenflame.onnx._operators.registry import TRANSLATIONS, extension

extension("com.microsoft.QuantizeLinear")(quantize_linear)
extension("com.microsoft.DequantizeLinear")(dequantize_linear)


def _quantized_like(x: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """`y` in the element type of `x`."""
    return quantize_linear(y, scale, x.new_zeros(()) if zero is None else zero)


def _translate_binary(op: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @extension(f"com.microsoft.QLinear{op}")
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = formula(dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
        return _quantized_like(a, y, y_scale, y_zero)


def _translate_unary(op: str, formula: Callable[..., Tensor]) -> None:
    @extension(f"com.microsoft.QLinear{op}")
    def unary(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        real = dequantize_linear(x.movedim(-1, 1) if channels_last else x, x_scale, x_zero)
        y = _quantized_like(x, formula(real, **attributes), y_scale, y_zero)
        return y.movedim(1, -1) if channels_last else y


_translate_binary("Add", ef.add)
_translate_binary("Mul", ef.mul)
_translate_unary("AveragePool", average_pool)
_translate_unary("GlobalAveragePool", global_average_pool)
_translate_unary("LeakyRelu", leaky_relu)
_translate_unary("Sigmoid", ef.sigmoid)
_translate_unary("Softmax", functools.partial(TRANSLATIONS["Softmax"].function, axis=-1))


@extension("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    """`inputs` are each tensor, its scale and its zero point."""
    parts = [dequantize_linear(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return ef.cat([quantize_linear(part, y_scale, y_zero) for part in parts], axis)


@extension("com.microsoft.QLinearWhere")
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = ef.where(condition, dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
    return quantize_linear(y, y_scale, y_zero)


@extension("com.microsoft.QLinearConv")
def contrib_qlinear_conv(x: Tensor, *others: Any, channels_last: int = 0, **window: Any) -> Tensor:
    y = qlinear_conv(x.movedim(-1, 1) if channels_last else x, *others, **window)
    return y.movedim(1, -1) if channels_last else y


@extension("com.microsoft.NhwcMaxPool")
def channels_last_max_pool(x: Tensor, **window: Any) -> Tensor:
    y = max_pool(x.movedim(-1, 1), outputs=1, **window)
    assert isinstance(y, Tensor)
    return y.movedim(1, -1)


@extension("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    if c is not None:
        sums = sums + c
    scale = alpha * a_scale * b_scale
    if y_scale is None or y_zero is None:
        return sums * scale
    return saturated(sums * (scale / y_scale), y_zero.float(), y_zero.dtype)


@extension("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = (matmul_integer(a, b, a_zero, b_zero).float() * (a_scale.float() * b_scale.float())).to(a_scale.dtype)
    return y if bias is None else y + bias


@extension("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    integers, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(integers, b, a_scale, b_scale, a_zero, b_zero, bias)


@extension("com.microsoft.DynamicQuantizeLSTM", outputs=3)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor | None,
    r_scale: Tensor,
    r_zero: Tensor | None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> State:
    quantization = w_scale, w_zero, r_scale, r_zero
    return recur("LSTM", x, w, r, b, lengths, [h, c], peepholes, input_forget, quantization, **options)
