"""Functions of Python floats that give the same bits everywhere, as `math` and `**` do not.

They work in decimal arithmetic, whose every digit is specified, with many more digits than a float has.
"""

from __future__ import annotations

import decimal
import functools
import itertools
import math
from decimal import Decimal
from fractions import Fraction

from evenflame._kernels.functions.floats import PI

_DIGITS = decimal.Context(prec=34, rounding=decimal.ROUND_HALF_EVEN, Emin=-9999, Emax=9999, traps=[])
_LARGEST_ANGLE = 1e20


def _decimal(x: float) -> Decimal:
    return _DIGITS.create_decimal_from_float(float(x))


@functools.lru_cache(maxsize=64)  # An optimizer asks for the same powers for each parameter.
def _power(base: float, exponent: float) -> float:
    return 1.0 if exponent == 0 else float(_DIGITS.power(_decimal(base), _decimal(exponent)))


def pow(base: float, exponent: float) -> float:
    """`base ** exponent`: infinite where that overflows, and NaN where it is not real."""
    return _power(float(base), float(exponent))


def exp(x: float) -> float:
    return float(_DIGITS.exp(_decimal(x)))


def log(x: float, base: float | None = None) -> float:
    logarithm = _DIGITS.ln(_decimal(x))
    return float(logarithm if base is None else _DIGITS.divide(logarithm, _DIGITS.ln(_decimal(base))))


def _sine(x: float, half_turns: Fraction) -> float:
    """`sin(x + half_turns * pi)`."""
    if not math.isfinite(x) or abs(x) > _LARGEST_ANGLE:
        raise ValueError(f"an angle must lie within {_LARGEST_ANGLE} of zero, but got {x}.")
    exact = Fraction(float(x)) + half_turns * PI
    crossings = round(exact / PI)
    rest = exact - crossings * PI
    with decimal.localcontext(_DIGITS):
        total = term = angle = Decimal(rest.numerator) / rest.denominator
        for power in itertools.count(3, 2):
            term *= -angle * angle / (power * (power - 1))
            if total + term == total:
                break
            total += term
        return float(-total if crossings % 2 else total)


def sin(x: float) -> float:
    return _sine(x, Fraction(0))


def cos(x: float) -> float:
    return _sine(x, Fraction(1, 2))
