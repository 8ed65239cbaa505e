"""sin, cos and tan. Each writes its angle as n quarter turns plus r, with |r| <= pi / 4."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import F32, F64, I32, I64, Value, constant_array, fma, maximum, round_even, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import (
    INFINITY,
    PI,
    format_of,
    odd_series,
    patched,
    pieces,
    polynomial,
    two_to_the,
)
from evenflame._kernels.functions.pairs import Pair, exact_product, exact_sum

_HUGE = {F32: two_to_the(17), F64: two_to_the(40)}
"""Past this, three floats hold too little of pi."""

_DIGIT_BITS = 48


def _low_bits(n: Value) -> Value:
    form = format_of(n)
    return (n + form.rounder).bits_as(form.signed)


def _reduced(x: Value) -> tuple[Value, Value]:
    n = round_even(x * float(2 / PI))
    for piece in pieces(PI / 2, 3, format_of(x).fraction_bits + 1):
        x = fma(n, -piece, x)
    return n, x


def _reduced_when_huge(angle: Value) -> tuple[Value, Value]:
    """Payne and Hanek's way: multiply by only those digits of 2 / pi that do not give whole turns."""
    x = angle.to(F64)
    bits, form = x.bits_as(I64), format_of(x)
    last_place = (abs(x).bits_as(I64) >> form.fraction_bits).to(I32) - form.bias - form.fraction_bits
    skipped = maximum(last_place - 2, 0) // _DIGIT_BITS
    scaled = (bits - ((skipped * _DIGIT_BITS).to(I64) << form.fraction_bits)).bits_as(F64)
    digits = constant_array(coefficients.TWO_OVER_PI, F64)
    n, rest = x.like(0), Pair(x.like(0), x.like(0))
    for place in range(5):
        product = exact_product(scaled * two_to_the(-_DIGIT_BITS * (place + 1)), (digits + place).gather(skipped))
        for term in product.high, product.low:
            total = exact_sum(rest.high, fma(round_even(0.25 * term), -4, term))
            whole = round_even(total.high)
            n, rest = n + whole, Pair(total.high - whole, rest.low + total.low)
    r = exact_sum(rest.high, rest.low) * Pair.constant(PI / 2, x)
    return n.to(angle.element), r.rounded().to(angle.element)


def _of_angle(x: Value, function: Callable[[Value, Value], Value]) -> Value:
    is_huge = (abs(x) > _HUGE[x.element]) & (abs(x) < INFINITY)
    return patched(function(*_reduced(x)), is_huge, lambda: function(*_reduced_when_huge(x)))


def _sin_and_cos(r: Value) -> tuple[Value, Value]:
    square = r * r
    return odd_series(r, coefficients.SIN), fma(square, polynomial(square, coefficients.COS), 1)


def _sin(n: Value, r: Value) -> Value:
    quadrant, (sine, cosine) = _low_bits(n), _sin_and_cos(r)
    size = select((quadrant & 1) == 0, sine, cosine)
    return select((quadrant & 2) == 0, size, -size)


def _cos(n: Value, r: Value) -> Value:
    return _sin(n + 1, r)


def _tan(n: Value, r: Value) -> Value:
    is_even, (sine, cosine) = (_low_bits(n) & 1) == 0, _sin_and_cos(r)
    return select(is_even, sine, -cosine) / select(is_even, cosine, sine)


def sin(x: Value) -> Value:
    return select(x == 0, x, _of_angle(x, _sin))


def cos(x: Value) -> Value:
    return _of_angle(x, _cos)


def tan(x: Value) -> Value:
    return select(x == 0, x, _of_angle(x, _tan))


def _reduced_half_turns(x: Value) -> tuple[Value, Value]:
    x = fma(round_even(0.5 * x), -2, x)
    n = round_even(2 * x)
    return n, (Pair.constant(PI, x) * fma(n, -0.5, x)).rounded()


def sin_pi(x: Value) -> Value:
    """`sin(pi x)`."""
    return _sin(*_reduced_half_turns(x))


def tan_pi(x: Value) -> Value:
    """`tan(pi x)`."""
    return _tan(*_reduced_half_turns(x))
