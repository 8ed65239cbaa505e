"""Elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import evenflame as ef
from evenflame._compiler.ir.graph import Result
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.views import Detach, Reshape
from evenflame.onnx._export import special
from evenflame.onnx._export.converters import Call, before, converts, in_16_bits
from evenflame.onnx._export.special import tested
from evenflame.onnx._export.writer import Symbol
from evenflame.onnx._operators.elementwise import METHODS


def _truncated(x: Symbol) -> Symbol:
    return (x < 0).where(x.op("Ceil"), x.op("Floor")) if x.dtype.is_floating_point else x


def _rounded(op: str) -> Callable[[Symbol], Symbol]:
    return lambda x: x.op(op) if x.dtype.is_floating_point else x


def _ordered(op: str, strict: str) -> Callable[[Symbol, Symbol], Symbol]:
    def compare(x: Symbol, y: Symbol) -> Symbol:
        return x.op(op, y, dtype=ef.bool) if x.writer.has(op) else x.op(strict, y, dtype=ef.bool).op("Or", x.equals(y))

    return compare


_at_most = _ordered("LessOrEqual", "Less")


def _bitwise(op: str) -> Callable[..., Symbol]:
    return lambda x, *others: x.op(op if x.dtype is ef.bool else f"Bitwise{op}", *others)


def _logical(op: str) -> Callable[..., Symbol]:
    return lambda x, *others: x.to(ef.bool).op(op, *(y.to(ef.bool) for y in others))


def _hard_sigmoid(x: Symbol) -> Symbol:
    return x.op("HardSigmoid", alpha=1 / 6, beta=0.5)


def _gelu(x: Symbol, approximate: str) -> Symbol:
    if x.writer.has("Gelu"):
        return x.op("Gelu", approximate=approximate)
    if approximate == "none":
        return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5
    return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5


def _elu(x: Symbol, depth: Symbol, scale: Symbol, rate: Symbol) -> Symbol:
    return (x > 0).where(x * scale, special.expm1(x * rate) * depth)


def _quantized(x: Symbol, gain: Symbol, zero: Symbol) -> Symbol:
    scaled = (x * gain).op("Round") + zero
    return (scaled > 0).where(scaled.minimum(255), 0)


_FORMULAS: dict[str, Callable[..., Symbol]] = {
    **{name: (lambda x, *others, op=op: x.op(op, *others)) for op, name in METHODS.items()},
    **{f"bitwise_{op.lower()}": _bitwise(op) for op in ("And", "Or", "Xor", "Not")},
    **{f"logical_{op.lower()}": _logical(op) for op in ("And", "Or", "Xor", "Not")},
    **{op.lower(): _rounded(op) for op in ("Ceil", "Floor", "Round")},
    "add": lambda x, y: x.op("Or", y) if x.dtype is ef.bool else x + y,
    "add_scaled": lambda x, y, alpha: x + y * alpha,
    "addcdiv": lambda x, y, z, value: x + value * y / z,
    "addcmul": lambda x, y, z, value: x + value * y * z,
    "atan2": special.atan2,
    "batch_norm_gain": lambda variance, weight, eps: weight / (variance + eps).op("Sqrt"),
    "batch_norm_inference": lambda x, mean, gain, bias: (x - mean) * gain + bias,
    "clamp": lambda x, low, high: x.maximum(low).minimum(high),
    "clamp_max": lambda x, high: x.minimum(high),
    "clamp_min": lambda x, low: x.maximum(low),
    "copysign": lambda x, y: x.op("Abs") * special.sign_bit(y).where(x.like(-1), 1),
    "cube": lambda x: x * x * x,
    "deg2rad": lambda x: x * (math.pi / 180),
    "dequantize": lambda x, scale, zero: (x - zero) * scale,
    "div": lambda x, y: x / y,
    "div_floor": lambda x, y: x // y,
    "div_trunc": lambda x, y: _truncated(x / y),
    "elu": _elu,
    "eq": lambda x, y: x.equals(y),
    "erfc": special.erfc,
    "exp2": lambda x: x.like(2).op("Pow", x),
    "expm1": special.expm1,
    "first_power": lambda x: x,
    "fmod": lambda x, y: x.op("Mod", y, fmod=1),
    "frac": lambda x: x - _truncated(x),
    "ge": _ordered("GreaterOrEqual", "Greater"),
    "gelu": lambda x: _gelu(x, "none"),
    "gelu_tanh": lambda x: _gelu(x, "tanh"),
    "gt": lambda x, y: x > y,
    "hardshrink": lambda x, width: _at_most(x.op("Abs"), width).where(0, x),
    "hardsigmoid": _hard_sigmoid,
    "hardswish": lambda x: x.op("HardSwish") if x.writer.has("HardSwish") else x * _hard_sigmoid(x),
    "hardtanh": lambda x, low, high: x.op("Clip", low, high),
    "heaviside": lambda x, value: x.equals(0).where(value, (x > 0).to(x.dtype)),
    "huber": lambda x, delta: (x.op("Abs") < delta).where(x * x * 0.5, delta * (x.op("Abs") - delta * 0.5)),
    "hypot": special.hypot,
    "inverse_square": lambda x: 1 / (x * x),
    "isfinite": lambda x: tested(x, "IsInf").op("Or", tested(x, "IsNaN")).op("Not"),
    "isinf": lambda x: tested(x, "IsInf"),
    "isnan": lambda x: tested(x, "IsNaN"),
    "isneginf": lambda x: tested(x, "IsInf", detect_positive=0),
    "isposinf": lambda x: tested(x, "IsInf", detect_negative=0),
    "le": _at_most,
    "leaky_relu": lambda x, slope: x.op("PRelu", slope),
    "lerp": special.lerp,
    "log10": lambda x: x.op("Log") / 2.302585092994046,
    "log1p": special.log1p,
    "log2": lambda x: x.op("Log") / 0.6931471805599453,
    "log_sigmoid": lambda x: x.op("Neg").op("Softplus").op("Neg"),
    "logaddexp": special.logaddexp,
    "logistic_loss": lambda x, y: x.maximum(0) - x * y + x.op("Abs").op("Neg").op("Softplus"),
    "logit": lambda x: (x / (1 - x)).op("Log"),
    "lt": lambda x, y: x < y,
    "masked_fill": lambda x, mask, value: mask.to(ef.bool).where(value, x),
    "maximum": lambda x, y: x.maximum(y),
    "minimum": lambda x, y: x.minimum(y),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "mul": lambda x, y: x.op("And", y) if x.dtype is ef.bool else x * y,
    "ndtr": lambda x: special.erfc(x / -math.sqrt(2)) * 0.5,
    "ne": lambda x, y: x.equals(y).op("Not"),
    "pow": lambda x, y: x.op("Pow", y),
    "quantize": _quantized,
    "rad2deg": lambda x: x * (180 / math.pi),
    "relu": lambda x: x.op("Relu") if x.dtype.is_floating_point else x.maximum(0),
    "remainder": lambda x, y: x % y,
    "rescale": lambda total, scale, shift: total * scale + shift,
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "running_average": lambda old, new, momentum, factor: old + momentum * (new * factor - old),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),  # ONNX's Sign keeps a NaN.
    "signbit": special.sign_bit,
    "silu": lambda x: x * x.op("Sigmoid"),
    "softplus": lambda x, beta, threshold: (x * beta > threshold).where(x, (x * beta).op("Softplus") / beta),
    "softshrink": lambda x, width: x - x.maximum(width.op("Neg")).minimum(width),
    "square": lambda x: x * x,
    "squared_error": lambda x, y: (x - y) * (x - y),
    "threshold": lambda x, threshold, value: _at_most(x, threshold).where(value, x),
    "trunc": _truncated,
    "weighted": lambda x, weight: weight.equals(0).where(0, x * weight),
    "where": lambda mask, x, y: mask.to(ef.bool).where(x, y),
    "xlogy": special.xlogy,
}


def _batch_norm(call: Call, x: Symbol) -> Symbol | None:
    """As the one operator, which keeps each of the layer's tensors under its own name."""
    _, mean, gain, bias = call.node.operands
    if not isinstance(gain, Result) or gain.node.primitive.name != "batch_norm_gain":
        return None
    variance, weight, epsilon = gain.node.operands
    sources, channels = [before(y, Reshape, Detach) for y in (weight, bias, mean, variance)], call.types[0].shape[1]
    if type(epsilon) not in (float, int) or any(
        getattr(y, "type", call.types[0]).dtype is not x.dtype for y in sources
    ):
        return None
    vectors = [
        x.like([y] * channels) if type(y) is float else call.symbol_of(y) if y.type.ndim == 1 else None for y in sources
    ]
    return x.op("BatchNormalization", *vectors, epsilon=float(epsilon)) if all(vectors) else None


# Our loader runs the nodes of these with the same roundings.
_EXACT = {*METHODS.values(), "div", "hardtanh", "masked_fill", "maximum", "minimum", "where"} - {"expm1", "log1p"}


def _rounds_otherwise(call: Call) -> bool:
    if call.fields.name == "batch_norm_inference":
        return False  # Its one node reads other operands than the primitive does.
    has_floats = call.dtype.is_floating_point or any(x.dtype.is_floating_point for x in call.types)
    return has_floats and (call.fields.name not in _EXACT or in_16_bits(call))


@converts(Pointwise, noted=_rounds_otherwise)
def pointwise(call: Call, *operands: Any) -> Symbol:
    primitive = call.fields
    if primitive.name not in _FORMULAS:
        raise NotImplementedError("ONNX has no such operator")
    if primitive.name == "batch_norm_inference" and (whole := _batch_norm(call, operands[0])):
        return whole
    if primitive.name == "leaky_relu" and type(operands[1]) in (float, int):
        return operands[0].op("LeakyRelu", alpha=float(operands[1]))
    if primitive.name == "elu" and type(operands[1]) in (float, int) and operands[2:] == (1, 1):
        return operands[0].op("Elu", alpha=float(operands[1]))
    if primitive.name == "quantize" and not call.types[2].ndim:
        x, gain, zero = (call.writer.converted(y, ef.float32) for y in operands)
        return (x * gain).op("QuantizeLinear", x.like(1), zero.to(ef.uint8), dtype=ef.uint8)
    dtypes, result = primitive.promotion(primitive.name, call.types)
    # We bring numbers to 16-bit arithmetic in float32, but ONNX wants one type.
    dtypes = [result if dtype.is_floating_point and result.is_floating_point else dtype for dtype in dtypes]
    return _FORMULAS[primitive.name](*map(call.writer.converted, operands, dtypes)).to(result)
