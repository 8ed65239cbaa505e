"""Layers on integers, and those whose weights have 4 or 8 bits."""

from __future__ import annotations

from typing import Any

import evenflame as ef
from evenflame._ops.quantized import IntegerConvolution, IntegerLinear, QuantizationParameters
from evenflame._ops.weight_only import DequantizedLinear, DequantizeRows, PackedMatrix, QuantizedLinear
from evenflame.onnx._export.converters import Call, converts
from evenflame.onnx._export.writer import Symbol

_INT8_ACTIVATIONS = 4  # The accuracy_level of MatMulNBits that asks for them.
_BLOCK_SIZES = (16, 32, 64, 128, 256)


def _unsigned(weight: Symbol) -> tuple[Symbol, Symbol]:
    """A weight as uint8, and its zero point. With int8, ONNX Runtime's sums saturate on CPUs without VNNI."""
    return (weight.to(ef.int32) + 128).to(ef.uint8), weight.writer.converted(128, ef.uint8)


@converts(QuantizationParameters)
def quantization_parameters(call: Call, x: Symbol) -> list[Symbol]:
    return call.writer.op_with_outputs("DynamicQuantizeLinear", [x], [ef.uint8, ef.float32, ef.uint8])[1:]


@converts(IntegerLinear)
def integer_linear(call: Call, x: Symbol, weight: Symbol, zero: Symbol) -> Symbol:
    weight, weight_zero = _unsigned(weight.swapped(2))
    return x.op("MatMulInteger", weight, zero, weight_zero, dtype=ef.int32)


@converts(IntegerConvolution)
def integer_convolution(call: Call, x: Symbol, weight: Symbol, zero: Symbol) -> Symbol:
    window, after = call.fields.window, call.fields.padding_after
    for dim, amount in enumerate(after, 2):
        x = x.slice(dim, 0, amount) if amount < 0 else x
    options = {"strides": window.stride, "dilations": window.dilation, "group": window.groups}
    options["pads"] = [*window.padding, *(max(amount, 0) for amount in after)]
    weight, weight_zero = _unsigned(weight)
    return x.op("ConvInteger", weight, zero, weight_zero, dtype=ef.int32, **options)


def _in_blocks(call: Call, stored: tuple[Symbol | None, ...]) -> list[Symbol | None]:
    """The codes, scales and zero points of a matrix as ONNX Runtime's operators take them. Tied layers share them."""
    writer, layout = call.writer, call.fields
    if layout.group_size not in _BLOCK_SIZES:
        raise NotImplementedError(f"ONNX Runtime needs a group_size among {_BLOCK_SIZES}")
    if any(x and x.name not in writer.constants for x in stored):
        raise NotImplementedError("its weights are quantized while the model runs")

    def convert() -> list[Symbol | None]:
        tensors: list[Any] = [x and writer.constants[x.name] for x in stored]
        matrix = PackedMatrix._make((*tensors, layout.bits, layout.group_size, layout.rows, layout.columns))
        codes, scales, zeros = matrix.to_codes()
        codes = codes.unflatten(1, (-1, layout.group_size))
        codes = codes if layout.bits == 8 else codes[..., 0::2] | (codes[..., 1::2] << 4)
        return [None if x is None else writer.constant(x if x is codes else x.float()) for x in (codes, scales, zeros)]

    return writer.once(("in blocks", *(x and x.name for x in stored)), convert)


@converts(QuantizedLinear, DequantizedLinear)
def quantized_linear(call: Call, x: Symbol, *operands: Symbol | None) -> Symbol:
    layout, bias = call.fields, operands[3]
    options = {"K": layout.columns, "N": layout.rows, "bits": layout.bits, "block_size": layout.group_size}
    inputs = [x.to(ef.float32), *_in_blocks(call, operands[:3]), None, bias and bias.to(ef.float32)]
    options["accuracy_level"] = 0 if isinstance(layout, DequantizedLinear) else _INT8_ACTIVATIONS
    return call.writer.microsoft_op("MatMulNBits", inputs, **options).to(call.dtype)


@converts(DequantizeRows)
def dequantize_rows(call: Call, index: Symbol | None, *stored: Symbol | None) -> Symbol:
    layout, (codes, scales, zeros) = call.fields, _in_blocks(call, stored)
    if zeros is not None:
        raise NotImplementedError("ONNX Runtime has no lookup with zero points that are floats")
    assert codes is not None
    inputs = [codes.reshape([layout.rows, -1]), index or call.writer.count(layout.rows), scales]
    rows = call.writer.microsoft_op("GatherBlockQuantized", inputs, bits=layout.bits, block_size=layout.group_size)
    return (rows.slice(-1, 0, layout.columns) if layout.columns % layout.group_size else rows).to(call.dtype)
