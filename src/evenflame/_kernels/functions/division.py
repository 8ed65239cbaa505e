"""Exact remainders of floats."""

from __future__ import annotations

from evenflame._codegen.builder import (
    Value,
    Variable,
    any_lane,
    copysign,
    fma,
    maximum,
    repeat_while,
    select,
    trunc,
)
from evenflame._kernels.functions.floats import INFINITY, NAN, format_of, two_to_the


def _multiple_below(rest: Value, divisor: Value) -> Value:
    """`divisor` times the power of two, 1 or more, that leaves a quotient which a float holds exactly."""
    form = format_of(rest)
    normal = select(divisor < form.smallest_normal, divisor * (1 << form.fraction_bits), divisor)
    fraction = (1 << form.fraction_bits) - 1
    alongside = normal.bits_as(form.signed) & fraction | rest.bits_as(form.signed) & ~fraction
    return maximum(alongside.bits_as(rest.element) * two_to_the(2 - form.fraction_bits), divisor)


def fmod(x: Value, y: Value) -> Value:
    """The remainder with the sign of `x`, by long division. Usual quotients take one step."""
    divisor = abs(y)
    rest = Variable(select((abs(x) < INFINITY) & (divisor > 0), abs(x), NAN))
    with repeat_while(lambda: any_lane(rest.value >= divisor)):
        step = _multiple_below(rest.value, divisor)
        less = fma(-trunc(rest.value / step), step, rest.value)
        # The quotient may have been rounded up to a whole number.
        rest.value = select(rest.value >= divisor, select(less < 0, less + step, less), rest.value)
    return copysign(rest.value, x)


def remainder(x: Value, y: Value) -> Value:
    """The remainder with the sign of `y`, unless it is zero."""
    rest = fmod(x, y)
    return select((rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
