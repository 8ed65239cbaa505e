"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.nn import functional as F
from evenflame.onnx._known import number_of
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._tensors import DTYPES

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Reciprocal Relu "
_SAME_NAME += "Round Sigmoid Sin Sinh Sqrt Tan Tanh Add Sub Mul Greater Less"
METHODS = {op: op.lower() for op in _SAME_NAME.split()} | {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "eq",
    "GreaterOrEqual": "ge",
    "IsNaN": "isnan",
    "LessOrEqual": "le",
    "Not": "logical_not",
    "Or": "logical_or",
    "Xor": "logical_xor",
}


def _translate_as_method(op: str, name: str) -> None:
    @translates(op)
    def method(x: Tensor, *others: Tensor) -> Tensor:
        return getattr(x, name)(*others)


for _op, _name in METHODS.items():
    _translate_as_method(_op, _name)


@translates("Identity")
def identity(x: Any) -> Any:
    return x


@translates("Sign")
def sign(x: Tensor) -> Tensor:
    """The standard's reference keeps a NaN, where PyTorch gives 0."""
    return ef.where(x.isnan(), x, x.sign()) if x.is_floating_point() else x.sign()


@translates("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc")


@translates("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


@translates("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.is_floating_point():
        exponent = number_of(y) if y.ndim <= x.ndim else None
        return x.pow(y.to(x.dtype) if exponent is None else exponent)
    exact = ef.float64 if y.is_floating_point() else ef.int64
    return x.to(exact).pow(y.to(exact)).to(x.dtype)


@translates("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return choice("direction", direction, {"LEFT": ef.bitwise_left_shift, "RIGHT": ef.bitwise_right_shift})(x, y)


@translates("Max")
def maximum(*inputs: Tensor) -> Tensor:
    return functools.reduce(ef.maximum, inputs)


@translates("Min")
def minimum(*inputs: Tensor) -> Tensor:
    return functools.reduce(ef.minimum, inputs)


@translates("Sum")
def total(*inputs: Tensor) -> Tensor:
    return functools.reduce(ef.add, inputs)


@translates("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return total(*inputs) / len(inputs)


@translates("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    if min is None and max is None:
        return x
    return x.clamp(*(None if bound is None else bound.reshape(()).to(x.dtype) for bound in (min, max)))


@translates("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ef.where(condition, x, y)


@translates("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative:
        return x.isinf() if detect_positive else x.isneginf()
    return x.isposinf() if detect_positive else ef.zeros_like(x, dtype=ef.bool)


# `saturate` and `round_mode` apply to 8-bit floats alone, which are refused when a model is read.
@translates("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(choice("to", to, DTYPES))


@translates("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(like.dtype)


@translates("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = choice("to", to, DTYPES)
    if dtype.itemsize != x.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in size.")
    return x.view(ef.uint8) != 0 if dtype is ef.bool else x.view(dtype)


@translates("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@translates("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ef.where(x < 0, x * slope, x)


@translates("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@translates("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


@translates("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return F.elu(x, alpha) * gamma


@translates("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


@translates("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@translates("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@translates("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()


@translates("Mish")
def mish(x: Tensor) -> Tensor:
    return F.mish(x)


@translates("Softplus")
def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=40)


@translates("Softsign")
def softsign(x: Tensor) -> Tensor:
    return F.softsign(x)


@translates("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ef.where(x > alpha, x, 0)
