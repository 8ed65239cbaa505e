"""Powers and lengths, with the special cases of C99."""

from __future__ import annotations

from evenflame._codegen.builder import F64, Value, copysign, fma, maximum, minimum, select, sqrt, trunc
from evenflame._kernels.functions.exponential import exp, exp_of_pair
from evenflame._kernels.functions.floats import INFINITY, NAN, in_float64, two_to_the
from evenflame._kernels.functions.logarithm import log, log_as_pair


def is_odd(x: Value) -> Value:
    return abs(x - 2 * trunc(0.5 * x)) == 1


@in_float64
def _power_in_float32(base: Value, exponent: Value) -> Value:
    return exp(log(base) * exponent)


def pow(base: Value, exponent: Value) -> Value:
    size = abs(base)
    power = exp_of_pair(log_as_pair(size) * exponent) if base.element is F64 else _power_in_float32(size, exponent)
    signed = select(is_odd(exponent), copysign(power, base), power)
    is_complex = (base < 0) & (size < INFINITY) & (trunc(exponent) != exponent)
    is_one = (exponent == 0) | (base == 1) | ((size == 1) & (abs(exponent) == INFINITY))
    return select(is_one, 1, select(is_complex, NAN, signed))


@in_float64
def hypot(x: Value, y: Value) -> Value:
    x, y = abs(x), abs(y)
    # In this order, a NaN in either reaches the result.
    long, short = maximum(x, y), minimum(y, x)
    scale = select(long > 1e130, two_to_the(-600), select(long < 1e-130, two_to_the(600), x.like(1)))
    long, short = long * scale, short * scale
    return select((x == INFINITY) | (y == INFINITY), INFINITY, sqrt(fma(long, long, short * short)) / scale)
