"""What the functions share: the anatomy of a float, polynomials, and paths for rare inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from evenflame._codegen.builder import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Scalar,
    Value,
    Variable,
    any_lane,
    fma,
    select,
    when,
)
from evenflame._codegen.records import record

INFINITY = float("inf")
NAN = float("nan")
SQRT_HALF = 0.7071067811865476
SQRT_PI = 1.772453850905516

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


@record
class Format:
    fraction_bits: int
    bias: int
    signed: Scalar
    unsigned: Scalar

    @property
    def smallest_normal(self) -> float:
        return two_to_the(1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that integer in the sum's low bits."""
        return float(3 << self.fraction_bits - 1)


_FORMATS = {F32: Format(23, 127, I32, U32), F64: Format(52, 1023, I64, U64)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.element]


def pieces(number: Fraction, count: int, bits: int) -> list[float]:
    """Floats of `bits` significant bits, largest first, whose sum approaches `number`."""
    found = []
    for _ in range(count):
        exponent = number.numerator.bit_length() - number.denominator.bit_length()
        exponent += abs(number) >= Fraction(2) ** exponent
        unit = Fraction(2) ** (exponent - bits)
        piece = round(number / unit) * unit
        found.append(float(piece))
        number -= piece
    return found


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Value, coefficients: Mapping[Scalar, Sequence[float]]) -> Value:
    return horner(x, coefficients[x.element])


def odd_series(x: Value, coefficients: Mapping[Scalar, Sequence[float]]) -> Value:
    """`x + x^3 P(x^2)`."""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def patched(usual: Value, is_rare: Value, rare: Callable[[], Value]) -> Value:
    """`select(is_rare, rare(), usual)`, which skips `rare` when no lane wants it."""
    result = Variable(usual)
    with when(any_lane(is_rare)):
        result.value = select(is_rare, rare(), usual)
    return result.value


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    """Serve float32 with a function that is written for float64."""

    @functools.wraps(function)
    def widened(*arguments: Value) -> Value:
        return function(*(x.to(F64) for x in arguments)).to(arguments[0].element)

    return widened


def two_to_the(exponent: int) -> float:
    """Exact, where Python's `**` would ask the C library."""
    return float(Fraction(2) ** exponent)
