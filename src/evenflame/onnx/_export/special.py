"""Functions that ONNX lacks, as formulas that hold at zeros, infinities and tiny arguments too."""

from __future__ import annotations

import math

import evenflame as ef
from evenflame.onnx._export.writer import Symbol

_TERMS_OF_ERFC = 14


def tested(x: Symbol, op: str, **attributes: int) -> Symbol:
    """IsNaN or IsInf, which engines have only for the wider floats."""
    return (x if x.dtype is ef.float64 else x.to(ef.float32)).op(op, dtype=ef.bool, **attributes)


def sign_bit(x: Symbol) -> Symbol:
    """Only division tells -0 from 0."""
    return (x < 0).op("Or", 1 / x < 0) if x.dtype.is_floating_point else x < 0


def log1p(x: Symbol) -> Symbol:
    """The second factor undoes the rounding of the sum."""
    total = x + 1
    logarithm = total.op("Log")
    return total.equals(1).where(x, (x < 1).where(logarithm * (x / (total - 1)), logarithm))


def expm1(x: Symbol) -> Symbol:
    """The second factor undoes the rounding of the power."""
    power = x.op("Exp")
    return power.equals(1).where(x, (x.op("Abs") < 0.5).where((power - 1) * (x / power.op("Log")), power - 1))


def atan2(y: Symbol, x: Symbol) -> Symbol:
    rise, run = y.op("Abs"), x.op("Abs")
    angle = rise.equals(run).where(rise.op("Sign"), rise / run).op("Atan")  # Two zeros or infinities have no ratio.
    return sign_bit(x).where(math.pi - angle, angle) * sign_bit(y).where(y.like(-1), 1)


def logaddexp(x: Symbol, y: Symbol) -> Symbol:
    gap = x.equals(y).where(0, (x - y).op("Abs"))  # Equal infinities have no difference.
    return x.maximum(y) + log1p(gap.op("Neg").op("Exp"))


def hypot(x: Symbol, y: Symbol) -> Symbol:
    """Scaled, so that the squares neither overflow nor vanish."""
    long, short = x.op("Abs").maximum(y.op("Abs")), x.op("Abs").minimum(y.op("Abs"))
    ratio = long.equals(0).where(0, short / long)
    return tested(x, "IsInf").op("Or", tested(y, "IsInf")).where(math.inf, long * (ratio * ratio + 1).op("Sqrt"))


def erfc(x: Symbol) -> Symbol:
    """Past 2, where `1 - erf` has lost its digits, Laplace's continued fraction takes over."""
    fraction = x
    for term in range(_TERMS_OF_ERFC, 0, -1):
        fraction = x + term / 2 / fraction
    return (x > 2).where((x * x).op("Neg").op("Exp") / (fraction * math.sqrt(math.pi)), 1 - x.op("Erf"))


def lerp(start: Symbol, end: Symbol, weight: Symbol) -> Symbol:
    """From the nearer end, so that weights of 0 and 1 give the ends themselves."""
    return (weight.op("Abs") < 0.5).where(start + weight * (end - start), end + (weight - 1) * (end - start))


def xlogy(x: Symbol, y: Symbol) -> Symbol:
    return x.equals(0).op("And", tested(y, "IsNaN").op("Not")).where(0, x * y.op("Log"))
