"""The regularised incomplete gamma functions. A lane stops changing once it has converged, whatever the others do."""

from __future__ import annotations

from evenflame._codegen.builder import Value, Variable, any_lane, copysign, fma, repeat_while, select, sqrt
from evenflame._kernels.functions.exponential import exp
from evenflame._kernels.functions.floats import INFINITY, NAN, SQRT_PI, horner, in_float64, patched, two_to_the
from evenflame._kernels.functions.gamma import lgamma
from evenflame._kernels.functions.gaussian import erfc
from evenflame._kernels.functions.logarithm import log, log1p

_LARGE = 1e4
"""The loops take some multiple of sqrt(a) steps, so from here on Temme's expansion serves."""
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760),
    (25 / 6048,),
)


def _series(a: Value, x: Value, wanted: Value) -> Value:
    """The sum of `x^k / (a (a + 1) ... (a + k))`."""
    term, total, divisor, active = Variable(1 / a), Variable(1 / a), Variable(a), Variable(wanted)
    with repeat_while(lambda: any_lane(active.value)):
        divisor.value += 1
        term.value *= x / divisor.value
        total.value = select(active.value, total.value + term.value, total.value)
        active.value &= term.value > total.value * two_to_the(-56)
    return total.value


def _continued_fraction(a: Value, x: Value, wanted: Value) -> Value:
    """Legendre's, as the sum of the differences between its convergents."""
    first = 1 / (x + 1 - a)
    ratio, step, total, count = Variable(first), Variable(first), Variable(first), Variable(a.like(0).splat(a.lanes))
    active = Variable(wanted)
    with repeat_while(lambda: any_lane(active.value)):
        count.value += 1
        carried = count.value * (a - count.value) * ratio.value
        ratio.value = 1 / (fma(count.value, 2, x + 1 - a) + carried)
        step.value *= -carried * ratio.value
        total.value = select(active.value, total.value + step.value, total.value)
        active.value &= abs(step.value) > abs(total.value) * two_to_the(-56)
    return total.value


def _large_tail(a: Value, x: Value, is_upper: Value) -> Value:
    excess = (x - a) / a
    half_square = abs(excess - log1p(excess))
    eta = copysign(sqrt(2 * half_square), excess)
    rest = horner(eta, _TEMME[0]) + (horner(eta, _TEMME[1]) + horner(eta, _TEMME[2]) / a) / a
    bell = exp(-a * half_square)
    correction = select(bell > 0, bell * rest / (sqrt(2 * a) * SQRT_PI), 0)
    return 0.5 * erfc(select(is_upper, eta, -eta) * sqrt(0.5 * a)) + select(is_upper, correction, -correction)


def _part(a: Value, x: Value, upper: bool) -> Value:
    """The smaller tail, roughly, is computed, and the other is what it leaves."""
    lanes = max(a.lanes, x.lanes)
    a, x = a.splat(lanes), x.splat(lanes)
    is_upper = x > a + 1
    is_usual = (a > 0) & (a < _LARGE) & (x > 0) & (x < INFINITY)
    total = select(is_upper, _continued_fraction(a, x, is_usual & is_upper), _series(a, x, is_usual & ~is_upper))
    tail = patched(total * exp(fma(a, log(x), -x) - lgamma(a)), a >= _LARGE, lambda: _large_tail(a, x, is_upper))
    result = select(is_upper, tail, 1 - tail) if upper else select(is_upper, 1 - tail, tail)
    all_below, all_above = (a == 0) | (x == INFINITY), (x == 0) | (a == INFINITY)
    result = select(all_below, float(not upper), select(all_above, float(upper), result))
    return select((a >= 0) & (x >= 0) & ~(all_below & all_above & (a == x)), result, NAN)


@in_float64
def igamma(a: Value, x: Value) -> Value:
    return _part(a, x, upper=False)


@in_float64
def igammac(a: Value, x: Value) -> Value:
    return _part(a, x, upper=True)
