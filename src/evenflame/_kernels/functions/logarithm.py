"""log and its kin. Each writes its argument as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

from evenflame._codegen.builder import I32, Value, fma, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import INFINITY, LN2, NAN, format_of, pieces, polynomial

_SQRT_HALF = 0.7071067811865476


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and f, for a positive and finite `x`."""
    form = format_of(x)
    is_denormal = x < form.smallest_normal
    bits = select(is_denormal, x * (1 << form.fraction_bits), x).bits_as(form.signed)
    exponent = (bits - x.like(_SQRT_HALF).bits_as(form.signed)) >> form.fraction_bits
    n = exponent.to(I32).to(x.element) - select(is_denormal, x.like(form.fraction_bits), 0)
    return n, (bits - (exponent << form.fraction_bits)).bits_as(x.element) - 1


def _with_special_cases(x: Value, logarithm: Value) -> Value:
    special = select(x == 0, -INFINITY, select(x < 0, NAN, x))
    return select((x > 0) & (x < INFINITY), logarithm, special)


def _log_plus(x: Value, correction: Value | float) -> Value:
    n, f = _reduced(x)
    s = f / (2 + f)
    square = s * s
    high, low = pieces(LN2, 2, format_of(x).fraction_bits - 6)
    # As 2 s = f - s f, the leading term can be f, which is exact.
    tail = fma(s, fma(square, polynomial(square, coefficients.LOG), -f), fma(n, low, correction))
    return _with_special_cases(x, fma(n, high, f) + tail)


def log(x: Value) -> Value:
    return _log_plus(x, -0.0)


def log1p(x: Value) -> Value:
    total = 1 + x
    return select(total == 1, x, _log_plus(total, (x - (total - 1)) / total))
