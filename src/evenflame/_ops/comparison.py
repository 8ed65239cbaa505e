"""Comparisons, tests of floating-point classes, and logical and bitwise operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import BOOL, Value, constant, is_nan
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import operator
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.elementwise import Formula
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.pointwise import Pointwise, binary, integral, predicate, unary


def _test(name: str, formula: Formula) -> Pointwise:
    return Pointwise(name, formula, promotion=predicate)


eq = binary(_test("eq", lambda x, y: x == y), "Return where `input == other`.")
ne = binary(_test("ne", lambda x, y: x != y), "Return where `input != other`.", aliases=["not_equal"])
lt = binary(_test("lt", lambda x, y: x < y), "Return where `input < other`.", aliases=["less"])
le = binary(_test("le", lambda x, y: x <= y), "Return where `input <= other`.", aliases=["less_equal"])
gt = binary(_test("gt", lambda x, y: x > y), "Return where `input > other`.", aliases=["greater"])
ge = binary(_test("ge", lambda x, y: x >= y), "Return where `input >= other`.", aliases=["greater_equal"])


def _equals(x: Value, special: float) -> Value:
    return x == special if x.element.is_float else constant(False, BOOL, x.lanes)


def _is_infinite(x: Value) -> Value:
    return _equals(x, math.inf) | _equals(x, -math.inf)


for _name, _formula, _what in (
    ("isnan", is_nan, "NaN"),
    ("isinf", _is_infinite, "infinite"),
    ("isposinf", lambda x: _equals(x, math.inf), "positive infinity"),
    ("isneginf", lambda x: _equals(x, -math.inf), "negative infinity"),
    ("isfinite", lambda x: ~(is_nan(x) | _is_infinite(x)), "neither infinite nor NaN"),
):
    unary(_test(_name, _formula), f"Return where `input` is {_what}.", in_place=False)


def _truths(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    return [dtypes.bool] * len(operands), dtypes.bool


for _name, _gate in (("and", lambda x, y: x & y), ("or", lambda x, y: x | y), ("xor", lambda x, y: x ^ y)):
    binary(
        Pointwise(f"logical_{_name}", _gate, promotion=_truths),
        f"Return the {_name} of two truths: nonzero is true.",
    )
    binary(Pointwise(f"bitwise_{_name}", _gate, promotion=integral), f"Return the {_name} of each pair of bits.")

unary(Pointwise("logical_not", lambda x: ~x, promotion=_truths), "Return where `input` is zero.")
unary(Pointwise("bitwise_not", lambda x: ~x, promotion=integral), "Invert every bit.")
binary(
    Pointwise("bitwise_left_shift", lambda x, y: x << y, promotion=integral),
    "Shift bits up. A count that is negative or past the width gives 0.",
)
binary(
    Pointwise("bitwise_right_shift", lambda x, y: x >> y, promotion=integral),
    "Shift bits down, keeping the sign. A count that is negative or past the width leaves only that.",
)


@operator
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Return where `|input - other| <= atol + rtol * |other|`."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: the tensors must have one type, but got {input.dtype} and {other.dtype}.")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: tolerances must not be negative, but got rtol={rtol} and atol={atol}.")
    return _are_close(input.detach(), other.detach(), rtol, atol, equal_nan)


@in_one_pass
def _are_close(input: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    x, y = (t if t.dtype._has_gradient else t.double() for t in (input, other))
    distance = (x - y).abs()
    close = (input == other) | (distance.isfinite() & (distance <= atol + rtol * y.abs()))
    return close | (x.isnan() & y.isnan()) if equal_nan else close


@operator
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether every element `isclose`.

    Args:
        rtol: elements may differ by `atol + rtol * abs(other)`.
        equal_nan: whether two NaNs count as close.

    Example:
        >>> ef.allclose(ef.ones(2), ef.ones(2) + 1e-6)
        True
    """
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@operator
def equal(input: Tensor, other: Tensor) -> bool:
    """Return whether two tensors have the same shape and values.

    Example:
        >>> ef.equal(ef.ones(2), ef.ones(2)), ef.equal(ef.ones(2), ef.ones(1))
        (True, False)
    """
    return input.shape == other.shape and bool(eq(input, other).all())
