"""Twice the precision of a float, for the few steps that need it."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from evenflame._codegen.builder import Value, fma
from evenflame._kernels.functions.floats import format_of, pieces


@dataclass(frozen=True, eq=False)
class Pair:
    """The sum `high + low`, where `low` is about a rounding error of `high`."""

    high: Value
    low: Value

    @staticmethod
    def constant(number: Fraction, like: Value) -> Pair:
        return Pair(*map(like.like, pieces(number, 2, format_of(like).fraction_bits + 1)))

    def __add__(self, other: Pair) -> Pair:
        total = exact_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Pair | Value) -> Pair:
        if isinstance(other, Pair):
            product = self * other.high
            return Pair(product.high, fma(self.high, other.low, product.low))
        product = exact_product(self.high, other)
        return Pair(product.high, fma(self.low, other, product.low))

    def rounded(self) -> Value:
        return self.high + self.low


def exact_sum(x: Value, y: Value | float) -> Pair:
    total = x + y
    taken = total - x
    return Pair(total, (x - (total - taken)) + (y - taken))


def exact_product(x: Value, y: Value) -> Pair:
    product = x * y
    return Pair(product, fma(x, y, -product))


def quotient(x: Value, divisor: Pair) -> Pair:
    high = x / divisor.high
    return Pair(high, fma(-high, divisor.low, fma(-high, divisor.high, x)) / divisor.high)
