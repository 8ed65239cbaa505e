"""The inverse trigonometric functions, each as the angle of a point."""

from __future__ import annotations

from evenflame._codegen.builder import Value, copysign, fma, select, sqrt
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import PI, odd_series
from evenflame._kernels.functions.pairs import Pair


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    is_steep, is_leftward = rise > run, copysign(1, x) < 0
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    slope = select(rise == run, (rise != 0).to(x.element), slope)  # Settles 0 / 0 and infinity / infinity.
    from_axis = odd_series(slope, coefficients.ATAN)
    axis, quarter_turn = select(is_steep, 1, select(is_leftward, 2, x.like(0))), Pair.constant(PI / 2, x)
    turned = select(is_steep ^ is_leftward, -from_axis, from_axis)
    return copysign(fma(axis, quarter_turn.high, fma(axis, quarter_turn.low, turned)), y)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def _other_side(x: Value) -> Value:
    return sqrt(fma(-x, x, 1))


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)
