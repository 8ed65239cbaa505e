"""exp and its kin. Each writes its result as 2^n exp(r), with n whole and |r| <= log(2) / 2."""

from __future__ import annotations

from evenflame._codegen.builder import Value, fma, maximum, minimum, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import LN2, format_of, horner, polynomial
from evenflame._kernels.functions.pairs import Pair, exact_sum


def _doublings(x: Value, per_doubling: float, offset: int) -> tuple[Value, Value]:
    """n, and an integer with `n + offset` in its low bits."""
    form = format_of(x)
    shifted = fma(x, 1 / per_doubling, form.rounder + offset)
    return shifted - (form.rounder + offset), shifted.bits_as(form.unsigned)


def _reduced(x: Value, offset: int) -> tuple[Value, Value]:
    """r, and an integer with `n + offset` in its low bits."""
    n, exponent = _doublings(x, float(LN2), offset)
    step = Pair.constant(-LN2, x)
    return fma(n, step.low, fma(n, step.high, x)), exponent


def _exp_near_zero(r: Value) -> Value:
    return horner(r, (1, 1, *coefficients.EXP[r.element]))


def _power_of_two(biased: Value, like: Value) -> Value:
    return (biased << format_of(like).fraction_bits).bits_as(like.element)


def _scaled(x: Value, twice_biased: Value) -> Value:
    """`x * 2^n`, given `n + 2 * bias`. Two factors reach infinity and the denormals, with one rounding."""
    half = twice_biased >> 1
    return x * _power_of_two(half, x) * _power_of_two(twice_biased - half, x)


def _clamped(x: Value, per_doubling: float) -> Value:
    """Stop a little past where the result overflows or vanishes. NaN stays."""
    form = format_of(x)
    limit = (form.bias + form.fraction_bits + 2) * per_doubling
    return minimum(limit, maximum(-limit, x))


def exp(x: Value, doublings: int = 0) -> Value:
    """`exp(x) * 2^doublings`, which may be finite where `exp(x)` is not."""
    r, exponent = _reduced(_clamped(x, float(LN2)), 2 * format_of(x).bias + doublings)
    return _scaled(_exp_near_zero(r), exponent)


def exp_of_nonpositive(x: Value) -> Value:
    """A quicker `exp` for `x <= 0`, as in softmax. It has the same bits, but most denormal results become 0."""
    bias = format_of(x).bias
    r, exponent = _reduced(maximum(-bias * float(LN2), x), bias)
    return _exp_near_zero(r) * _power_of_two(exponent, x)


def exp_of_pair(x: Pair) -> Value:
    """So nearly correctly rounded that a result which is a float comes out exactly."""
    high = _clamped(x.high, float(LN2))
    n, exponent = _doublings(high, float(LN2), 2 * format_of(high).bias)
    step = Pair.constant(-LN2, high)
    r, rest = fma(n, step.high, high), fma(n, step.low, select(high == x.high, x.low, 0))
    linear, curve = exact_sum(r, 1), r * r * polynomial(r, coefficients.EXP)
    return _scaled(linear.high + (curve + fma(linear.high + curve, rest, linear.low)), exponent)


def exp2(x: Value) -> Value:
    x = _clamped(x, 1)
    n, exponent = _doublings(x, 1, 2 * format_of(x).bias)
    return _scaled(_exp_near_zero((x - n) * float(LN2)), exponent)


def expm1(x: Value) -> Value:
    bias = format_of(x).bias
    r, exponent = _reduced(minimum((bias + 1.25) * float(LN2), maximum(-40, x)), bias - 1)
    # Halved, since 2^n may overflow where the result does not.
    half = _power_of_two(exponent, x)
    result = 2 * fma(half, fma(r * r, polynomial(r, coefficients.EXP), r), half - 0.5)
    return select(abs(x) < 1e-20, x, result)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (1 + small)
