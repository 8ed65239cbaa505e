"""Elementwise arithmetic that IEEE 754 defines exactly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen import builder as code
from evenflame._codegen.builder import BOOL, I64, Value, fma, select
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.older_forms import factor_first
from evenflame._ops.pointwise import Pointwise, binary, common, counting, floating, numeric, only_floating, unary


def plus(x: Value, y: Value) -> Value:
    """The sum, which for bools is `or`."""
    return x | y if x.element is BOOL else x + y


def _without_bools(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    if any(x.dtype is dtypes.bool for x in operands):
        raise RuntimeError(f"{name}: subtraction is not defined for bools. Use ^ or ~ on masks.")
    return common(name, operands)


def _with_factor(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    """The last operand is a factor, which has no say in the result's type."""
    converted, result = common(name, operands[:-1])
    if operands[-1].dtype.is_floating_point and not result.is_floating_point:
        raise RuntimeError(f"{name}: for {result} tensors, the factor must not be a floating-point number.")
    return [*converted, dtypes.at_least_float32(result)], result


def zero_gradient(grad: Tensor) -> Tensor:
    return ops.zeros_like(grad)


ADD = Pointwise("add", plus, lambda grad: grad, lambda grad: grad)
SUB = Pointwise("sub", lambda x, y: x - y, lambda grad: grad, lambda grad: -grad, promotion=_without_bools)
MUL = Pointwise("mul", lambda x, y: x * y, lambda grad, y: grad * y, lambda grad, x: grad * x)
DIV = Pointwise(
    "div",
    lambda x, y: x / y,
    lambda grad, y: grad / y,
    lambda grad, x, y: -grad * (x / y / y),
    promotion=floating,
    cost=4,
)
ADD_SCALED = Pointwise(
    "add_scaled",
    lambda x, y, alpha: x | (y & alpha) if x.element is BOOL else fma(y, alpha, x),
    lambda grad: grad,
    lambda grad, alpha: grad * alpha,
    promotion=_with_factor,
)
ADDCMUL = Pointwise(
    "addcmul",
    lambda x, y, z, value: x + value * y * z,
    lambda grad: grad,
    lambda grad, z, value: grad * (z * value),
    lambda grad, y, value: grad * (y * value),
    promotion=_with_factor,
)
ADDCDIV = Pointwise(
    "addcdiv",
    lambda x, y, z, value: x + value * y / z,
    lambda grad: grad,
    lambda grad, z, value: grad * (value / z),
    lambda grad, y, z, value: -grad * (value * y / z / z),
    promotion=only_floating,
    cost=4,
)


def interpolate_linearly(start: Value, end: Value, weight: Value) -> Value:
    """Measured from the nearer end, so that weights 0 and 1 give the ends exactly."""
    near_start = abs(weight) < 0.5
    return fma(select(near_start, weight, weight - 1), end - start, select(near_start, start, end))


LERP = Pointwise(
    "lerp",
    interpolate_linearly,
    lambda grad, weight: grad * (1 - weight),
    lambda grad, weight: grad * weight,
    lambda grad, start, end: grad * (end - start),
    promotion=only_floating,
)


def _is_one(factor: Tensor | float) -> bool:
    return not isinstance(factor, Tensor) and factor == 1


@operator(in_place=True)
def add(
    input: Tensor | float, other: Tensor | float, *older: Any, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """Return `input + alpha * other`.

    Args:
        other: a tensor or a number.

    Shape:
        The two broadcast together.

    Example:
        >>> ef.add(ef.ones(2, 1), ef.tensor([1.0, 2.0, 3.0]), alpha=10)
        tensor([[11., 21., 31.],
                [11., 21., 31.]])
    """
    if older:
        other, alpha = factor_first("add", (other, *older), 1)
    return ADD(input, other, out=out) if _is_one(alpha) else ADD_SCALED(input, other, alpha, out=out)


@operator(in_place=True, aliases=["subtract"])
def sub(
    input: Tensor | float, other: Tensor | float, *older: Any, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """Return `input - alpha * other`.

    Args:
        other: a tensor or a number.

    Shape:
        The two broadcast together.

    Example:
        >>> ef.sub(ef.tensor([1.0, 2.0, 3.0]), 1)
        tensor([0., 1., 2.])
    """
    if older:
        other, alpha = factor_first("sub", (other, *older), 1)
    return SUB(input, other, out=out) if _is_one(alpha) else ADD_SCALED(input, other, -alpha, out=out)


@operator(method=False)
def rsub(input: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """Return `other - alpha * input`."""
    return sub(other, input, alpha=alpha)


mul = binary(
    MUL,
    """Return `input * other`.

    Shape:
        The two broadcast together, and either may be a number.

    Example:
        >>> ef.tensor([[1], [10]]) * ef.tensor([1, 2])
        tensor([[ 1,  2],
                [10, 20]])
    """,
    aliases=["multiply"],
)


def _floor_quotient(x: Value, y: Value) -> Value:
    if not x.element.is_float:
        return x // y
    quotient = code.floor(x / y)
    # The division may have rounded up to a whole number, which the exact remainder shows.
    rest = fma(-quotient, y, x)
    overshot = select(abs(y) == float("inf"), x * code.copysign(1.0, y) < 0, select(y > 0, rest < 0, rest > 0))
    return select(overshot & (abs(quotient) < float("inf")), quotient - 1, quotient)


def _truncated_quotient(x: Value, y: Value) -> Value:
    return code.trunc(x / y) if x.element.is_float else code.truncated_quotient(x, y)


_ROUNDED_DIVISIONS = {
    mode: Pointwise(f"div_{mode}", formula, zero_gradient, zero_gradient, promotion=numeric, cost=20)
    for mode, formula in (("floor", _floor_quotient), ("trunc", _truncated_quotient))
}


def refuse_zero_divisor(name: str, dividend: Tensor | float, divisor: Tensor | float) -> None:
    """Integer division by zero has no answer. Kernels give an arbitrary one, so operators ask first."""
    if ops.result_type(dividend, divisor).is_floating_point:
        return
    if isinstance(divisor, Tensor):
        ops._assert_async(divisor != 0, f"{name}: ZeroDivisionError")
    elif divisor == 0:
        raise RuntimeError(f"{name}: ZeroDivisionError")


@operator(in_place=True, aliases=["divide", "true_divide"])
def div(
    input: Tensor | float, other: Tensor | float, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """Return `input / other`: exact, or rounded by "floor" or "trunc".

    Args:
        other: a tensor or a number.

    Shape:
        The two broadcast together.

    Example:
        >>> ef.div(ef.tensor([7, -7]), 2)
        tensor([ 3.5000, -3.5000])
        >>> ef.div(ef.tensor([7, -7]), 2, rounding_mode="floor")
        tensor([ 3, -4])
    """
    if rounding_mode is None:
        return DIV(input, other, out=out)
    if rounding_mode not in _ROUNDED_DIVISIONS:
        raise RuntimeError(f"div: rounding_mode must be None, 'floor' or 'trunc', but got {rounding_mode!r}.")
    refuse_zero_divisor("div", input, other)
    return _ROUNDED_DIVISIONS[rounding_mode](input, other, out=out)


@operator(in_place=True)
def floor_divide(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `input / other`, rounded down."""
    return div(input, other, rounding_mode="floor", out=out)


@operator(in_place=True)
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Any, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""
    if older:
        tensor1, tensor2, value = factor_first("addcmul", (tensor1, tensor2, *older), 2)
    return ADDCMUL(input, tensor1, tensor2, value, out=out)


@operator(in_place=True)
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Any, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """Return `input + value * tensor1 / tensor2`."""
    if older:
        tensor1, tensor2, value = factor_first("addcdiv", (tensor1, tensor2, *older), 2)
    return ADDCDIV(input, tensor1, tensor2, value, out=out)


@operator(in_place=True)
def lerp(input: Tensor, end: Tensor, weight: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `input + weight * (end - input)`."""
    return LERP(input, end, weight, out=out)


def _sign(x: Value) -> Value:
    return x if x.element is BOOL else (x > 0).to(x.element) - (x < 0).to(x.element)


def _rounding(name: str, to_whole: Callable[[Value], Value]) -> Pointwise:
    return Pointwise(name, lambda x: to_whole(x) if x.element.is_float else x, zero_gradient, promotion=numeric)


neg = unary(
    Pointwise("neg", lambda x: -x, lambda grad: -grad, promotion=numeric), "Return `-input`.", aliases=["negative"]
)
abs_ = unary(
    Pointwise("abs", lambda x: abs(x), lambda grad, x: grad * x.sign(), promotion=numeric),
    """Return each element's magnitude.

    Example:
        >>> ef.tensor([-3, 2]).abs()
        tensor([3, 2])
    """,
    aliases=["absolute"],
)
sign = unary(Pointwise("sign", _sign, zero_gradient), "Return -1, 0 or 1 for each element.", aliases=["sgn"])
sqrt = unary(
    Pointwise("sqrt", code.sqrt, lambda grad, result: grad / (2 * result), promotion=floating, cost=6),
    """Return each element's square root.

    Example:
        >>> ef.tensor([4.0, 2.0]).sqrt()
        tensor([2.0000, 1.4142])
    """,
)
square = unary(
    Pointwise("square", lambda x: x * x, lambda grad, x: grad * (2 * x), promotion=counting), "Return `input * input`."
)
reciprocal = unary(
    Pointwise("reciprocal", lambda x: 1 / x, lambda grad, result: -grad * result * result, promotion=floating, cost=4),
    "Return `1 / input`.",
)
floor = unary(_rounding("floor", code.floor), "Round down.")
ceil = unary(_rounding("ceil", code.ceil), "Round up.")
trunc = unary(_rounding("trunc", code.trunc), "Round towards zero.", aliases=["fix"])
frac = unary(
    Pointwise("frac", lambda x: x - code.trunc(x), lambda grad: grad, promotion=only_floating),
    "Return what lies after each element's point, with its sign.",
)
ROUND = _rounding("round", code.round_even)


@operator(in_place=True)
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` places, ties to even.

    Example:
        >>> ef.tensor([0.5, 1.5, 2.7]).round()
        tensor([0., 2., 3.])
    """
    if decimals == 0:
        return ROUND(input)
    scale, wide = float(10 ** abs(decimals)), input.to(dtypes.at_least_float32(input.dtype))
    return (ROUND(wide * scale) / scale if decimals > 0 else ROUND(wide / scale) * scale).to(input.dtype)


@operator
def positive(input: Tensor) -> Tensor:
    """Return `input` itself."""
    numeric("positive", [input._type])
    return input


def _sign_bit(x: Value) -> Value:
    return code.copysign(1.0, select(code.is_nan(x), 1.0, x)) < 0 if x.element.is_float else x.to(I64) < 0


signbit = unary(
    Pointwise("signbit", _sign_bit, promotion=lambda name, operands: ([operands[0].dtype], dtypes.bool)),
    "Return whether each element's sign is negative. No NaN's is.",
    in_place=False,
)
copysign = binary(
    Pointwise(
        "copysign",
        lambda x, y: select(_sign_bit(y), -abs(x), abs(x)),
        lambda grad, x, result: grad * (x.sign() * result.sign()),
        zero_gradient,
        promotion=floating,
    ),
    "Return `input`'s magnitude with `other`'s sign. Every NaN counts as positive.",
)
