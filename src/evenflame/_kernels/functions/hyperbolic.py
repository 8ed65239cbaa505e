"""The hyperbolic functions and their inverses."""

from __future__ import annotations

from evenflame._codegen.builder import Value, copysign, fma, select, sqrt
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.exponential import exp, exp_of_nonpositive
from evenflame._kernels.functions.floats import LN2, NAN, odd_series
from evenflame._kernels.functions.logarithm import log1p


def sinh(x: Value) -> Value:
    size = abs(x)
    half = exp(size, doublings=-1)
    return copysign(select(size < 1, odd_series(size, coefficients.SINH), half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    size = abs(x)
    small = exp_of_nonpositive(-2 * size)
    return copysign(select(size < 0.625, odd_series(size, coefficients.TANH), fma(small / (1 + small), -2, 1)), x)


def _log1p_of_sum(size: Value, root: Value) -> Value:
    """`log1p(size + root)`, for a `root` that tends to `size` but overflows on the way."""
    is_huge = size > 1e18
    return log1p(select(is_huge, size, size + root)) + select(is_huge, float(LN2), size.like(0))


def asinh(x: Value) -> Value:
    return copysign(_log1p_of_sum(abs(x), x * x / (1 + sqrt(fma(x, x, 1)))), x)


def acosh(x: Value) -> Value:
    return select(x < 1, NAN, _log1p_of_sum(x - 1, sqrt(fma(x, x, -1))))


def atanh(x: Value) -> Value:
    size = abs(x)
    return copysign(0.5 * log1p(2 * size / (1 - size)), x)
