"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import F32, F64, I64, Value, Variable, floor, fma, loop, round_even, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import INFINITY, NAN, PI, in_float64, patched, polynomial
from evenflame._kernels.functions.logarithm import log
from evenflame._kernels.functions.power import is_odd, pow
from evenflame._kernels.functions.trigonometric import sin_pi, tan_pi

_LOG_SQRT_TWO_PI = 0.9189385332046728
_ZETA_TERMS = 10
_DOUBT = float.fromhex("0x1p-40")
"""A hundred times the share by which two ways to compute the series can differ."""


def _small_lgamma(x: Value) -> Value:
    """For -1/2 <= x < 15/2: step to 2 + t with `gamma(x + 1) = x gamma(x)`."""
    n = round_even(x)
    t = x - n
    factors = select(n == 0, abs(fma(x, x, x)), select(n == 1, x, 1))
    for k in range(2, 7):
        factors = select(n > k, factors * (t + k), factors)
    return fma(t, polynomial(t, coefficients.LGAMMA), select(n < 2, x.like(-1), 1) * log(factors))


def _large_lgamma(x: Value) -> Value:
    rest = polynomial(1 / (x * x), coefficients.STIRLING) / x + (_LOG_SQRT_TWO_PI - 0.5)
    return fma(x - 0.5, log(x) - 1, rest)


@in_float64
def lgamma(x: Value) -> Value:
    is_reflected = x < -0.5
    near = select(is_reflected, -x, x)
    direct = select(near < 7.5, _small_lgamma(near), _large_lgamma(near))
    result = patched(direct, is_reflected, lambda: log(float(PI) / abs(x * sin_pi(x))) - direct)
    return select((x <= 0) & (x == floor(x)), INFINITY, result)


def _small_digamma(x: Value) -> Value:
    """For 0 <= x < 8: step to between 1 and 2 with `digamma(x + 1) = digamma(x) + 1 / x`."""
    n = floor(x)
    t = x - n
    steps = select(n == 0, -1 / x, 0)
    for k in range(1, 7):
        steps = select(n > k, steps + 1 / (t + k), steps)
    root_high, root_low = coefficients.DIGAMMA_ROOT
    return fma(t - (root_high - 1) - root_low, polynomial(t - 0.5, coefficients.DIGAMMA), steps)


def _large_digamma(x: Value) -> Value:
    inverse = 1 / x
    return fma(inverse, fma(inverse, polynomial(inverse * inverse, coefficients.LARGE_DIGAMMA), -0.5), log(x))


@in_float64
def digamma(x: Value) -> Value:
    near = select(x < 0, 1 - x, x)
    direct = select(near < 8, _small_digamma(near), _large_digamma(near))
    return patched(direct, x < 0, lambda: select(x == floor(x), NAN, direct - float(PI) / tan_pi(x)))


def _zeta_of_positive(s: Value, q: Value, power: Callable[[Value, Value], Value] = pow) -> Value:
    """The first terms one by one, and the others by Euler and Maclaurin's formula."""
    total, last = Variable(q.like(0)), Variable(q.like(0))
    for k in loop(_ZETA_TERMS + 1):
        total.value += last.value
        last.value = power(q + k.to(F64), -s)
    edge = q + _ZETA_TERMS
    rest, derivative = edge / (s - 1) + 0.5, s / edge
    for order, coefficient in enumerate(coefficients.EULER_MACLAURIN):
        rest = fma(derivative, coefficient, rest)
        derivative *= (s + (2 * order + 1)) * (s + (2 * order + 2)) / (edge * edge)
    return total.value + select(last.value == 0, 0, last.value * rest)


def _zeta_of_negative(s: Value, q: Value) -> Value:
    """For a whole `s`. The terms left of zero mirror the difference of two series."""
    fraction = q - floor(q)
    left = _zeta_of_positive(s, -q - floor(-q)) - _zeta_of_positive(s, 1 - q)
    return _zeta_of_positive(s, fraction) + select(is_odd(s), -left, left)


@in_float64
def zeta(s: Value, q: Value) -> Value:
    """Hurwitz's zeta function: the sum of `(q + k)^-s` over k = 0, 1, 2 and so on."""
    is_pole = (s == 1) | ((q <= 0) & (q == floor(q)))
    has_series = ~(s < 1) & ~is_pole
    result = select(~(s < 1) & is_pole, INFINITY, q.like(NAN))
    result = patched(result, has_series & ~(q < 0), lambda: _zeta_of_positive(s, q))
    return patched(result, has_series & (q < 0) & (s == floor(s)), lambda: _zeta_of_negative(s, q))


def _whole_power(base: Value, exponent: Value) -> Value:
    """For a negative integer that all lanes share."""
    inverse = 1 / base
    power = Variable(inverse)
    for _ in loop(1, (-exponent.lane(0)).to(I64)):
        power.value *= inverse
    return power.value


def scaled_zeta_in_float32(s: Value, q: Value, factor: Value) -> Value:
    """`(zeta(s, q) * factor).to(F32)` to the bit, for a small whole `s` that all lanes share.

    Multiplying gives each power within a few roundings of `pow`'s, for far less. That almost always decides how the
    result rounds to float32, and where it does not, `zeta` is asked.
    """
    estimate = _zeta_of_positive(s, q, _whole_power) * factor
    low, high = ((estimate * (1 + side * _DOUBT)).to(F32) for side in (-1, 1))
    return patched(low, (low != high) | ~(q > 0), lambda: (zeta(s, q) * factor).to(F32))
