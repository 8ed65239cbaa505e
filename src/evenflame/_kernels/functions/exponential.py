"""exp and its kin. Each writes its result as 2^n exp(r), with n whole and |r| <= log(2) / 2."""

from __future__ import annotations

from evenflame._codegen.builder import Value, fma, maximum, minimum, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.floats import LN2, format_of, horner, pieces


def _reduced(x: Value, offset: int) -> tuple[Value, Value]:
    """`n + offset` in the low bits of an integer, and r."""
    form = format_of(x)
    shifted = fma(x, float(1 / LN2), form.rounder + offset)
    n = shifted - (form.rounder + offset)
    high, low = pieces(LN2, 2, form.fraction_bits + 1)
    return shifted.bits_as(form.unsigned), fma(n, -low, fma(n, -high, x))


def _exp_near_zero(r: Value) -> Value:
    return horner(r, (1, 1, *coefficients.EXP[r.element]))


def _scaled(x: Value, twice_biased: Value) -> Value:
    """`x * 2^n`, given `n + 2 * bias`. Two factors reach infinity and the denormals, with one rounding."""
    shift = format_of(x).fraction_bits
    first = twice_biased >> 1 << shift
    return x * first.bits_as(x.element) * ((twice_biased << shift) - first).bits_as(x.element)


def _clamped(x: Value, per_doubling: float) -> Value:
    """Stop a little past where the result overflows or vanishes. NaN stays."""
    form = format_of(x)
    limit = (form.bias + form.fraction_bits + 2) * per_doubling
    return minimum(limit, maximum(-limit, x))


def exp(x: Value) -> Value:
    exponent, r = _reduced(_clamped(x, float(LN2)), 2 * format_of(x).bias)
    return _scaled(_exp_near_zero(r), exponent)


def exp_of_nonpositive(x: Value) -> Value:
    """A quicker `exp` for `x <= 0`, as in softmax. It has the same bits, but most denormal results become 0."""
    form = format_of(x)
    exponent, r = _reduced(maximum(-form.bias * float(LN2), x), form.bias)
    return _exp_near_zero(r) * (exponent << form.fraction_bits).bits_as(x.element)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (1 + small)
