"""log and its kin. Each writes its argument as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

from fractions import Fraction

from evenflame._codegen.builder import I32, Value, fma, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import INFINITY, LN2, LN10, NAN, SQRT_HALF, format_of, pieces, polynomial
from evenflame._kernels.functions.pairs import Pair, exact_sum, quotient


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and f, for a positive and finite `x`."""
    form = format_of(x)
    is_denormal = x < form.smallest_normal
    bits = select(is_denormal, x * (1 << form.fraction_bits), x).bits_as(form.signed)
    exponent = (bits - x.like(SQRT_HALF).bits_as(form.signed)) >> form.fraction_bits
    n = exponent.to(I32).to(x.element) - select(is_denormal, x.like(form.fraction_bits), 0)
    return n, (bits - (exponent << form.fraction_bits)).bits_as(x.element) - 1


def _with_special_cases(x: Value, logarithm: Value) -> Value:
    special = select(x == 0, -INFINITY, select(x < 0, NAN, x))
    return select((x > 0) & (x < INFINITY), logarithm, special)


def _curvature(f: Value, addend: Value | float) -> Value:
    """`log(1 + f) - f + addend`: the series in `s = f / (2 + f)`, whose first term is `2 s = f - s f`."""
    s = f / (2 + f)
    square = s * s
    return fma(s, fma(square, polynomial(square, coefficients.LOG), -f), addend)


def _log_plus(x: Value, correction: Value | float) -> Value:
    n, f = _reduced(x)
    high, low = pieces(LN2, 2, format_of(x).fraction_bits - 6)
    return _with_special_cases(x, fma(n, high, f) + _curvature(f, fma(n, low, correction)))


def log(x: Value) -> Value:
    return _log_plus(x, -0.0)


def log1p(x: Value) -> Value:
    total = 1 + x
    return select(total == 1, x, _log_plus(total, (x - (total - 1)) / total))


def _log_in_base(x: Value, log_of_base: Fraction) -> Value:
    n, f = _reduced(x)
    scale, per_doubling = Pair.constant(1 / log_of_base, x), Pair.constant(LN2 / log_of_base, x)
    small_terms = fma(_curvature(f, -0.0), scale.high, fma(n, per_doubling.low, f * scale.low))
    return _with_special_cases(x, fma(n, per_doubling.high, fma(f, scale.high, small_terms)))


def log2(x: Value) -> Value:
    return _log_in_base(x, LN2)


def log10(x: Value) -> Value:
    return _log_in_base(x, LN10)


def log_as_pair(x: Value) -> Pair:
    """The logarithm of a float64, to about 65 bits."""
    n, f = _reduced(x)
    s = quotient(f, exact_sum(f, 2))
    square = s * s
    later_terms = Pair(square.high * polynomial(square.high, coefficients.PRECISE_LOG), x.like(0))
    series = Pair.constant(Fraction(2, 3), x) + later_terms
    total = Pair.constant(LN2, x) * n + Pair(2 * s.high, 2 * s.low) + square * s * series
    return Pair(_with_special_cases(x, total.high), total.low)
