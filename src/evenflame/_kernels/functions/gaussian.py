"""The error function, the normal distribution, and their inverses."""

from __future__ import annotations

from evenflame._codegen.builder import F64, Value, copysign, fma, minimum, select, sqrt
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.exponential import exp, exp_of_nonpositive
from evenflame._kernels.functions.floats import INFINITY, SQRT_HALF, SQRT_PI, patched, polynomial
from evenflame._kernels.functions.logarithm import log
from evenflame._kernels.functions.pairs import exact_product

_BEYOND_THE_TAILS = 40


def _exp_of_square(size: Value, factor: float) -> Value:
    """`exp(factor * size^2)`, for a power of two. Rounding the square would cost `size^2` ulps."""
    size = minimum(_BEYOND_THE_TAILS, size)
    exponent = exact_product(factor * size, size)
    rough = exp(exponent.high)
    return select(rough < INFINITY, fma(rough, exponent.low, rough), rough)


def _scaled_erfc(size: Value) -> Value:
    finite = minimum(1e30, size)
    return polynomial((finite - 2) / (finite + 2), coefficients.ERFC) / (size + 2)


def _erf_below_one(x: Value) -> Value:
    return fma(x, polynomial(x * x, coefficients.ERF), x)


def erf(x: Value) -> Value:
    size = abs(x)
    near_one = fma(-exp_of_nonpositive(-size * size), _scaled_erfc(size), 1)
    return copysign(select(size < 1, _erf_below_one(size), near_one), x)


def erfc(x: Value) -> Value:
    size = abs(x)
    tail = _exp_of_square(size, -1) * _scaled_erfc(size)
    return select(size < 0.6, 1 - _erf_below_one(x), select(x < 0, 2 - tail, tail))


def erfcx(x: Value) -> Value:
    """`exp(x^2) * erfc(x)`."""
    scaled = _scaled_erfc(abs(x))
    return select(x < 0, fma(_exp_of_square(-x, 1), 2, -scaled), scaled)


def ndtr(x: Value) -> Value:
    """The standard normal distribution's mass below `x`."""
    size = abs(x)
    tail = _exp_of_square(size, -0.5) * (0.5 * _scaled_erfc(size * SQRT_HALF))
    return select(size < 0.75, fma(_erf_below_one(x * SQRT_HALF), 0.5, 0.5), select(x < 0, tail, 1 - tail))


def normal_tail(size: Value) -> tuple[Value, Value]:
    """`ndtr(-size)` and `exp(-size^2 / 2)`, quickly: the rounding of the square is not made up for."""
    bell = exp_of_nonpositive(-0.5 * size * size)
    if size.element is F64:
        return bell * (0.5 * _scaled_erfc(size * SQRT_HALF)), bell
    u = 1 / (size + 4)
    return bell * u * polynomial(u, coefficients.NORMAL_TAIL), bell


def _refined(y: Value, mass: Value, tail: Value) -> Value:
    """One step of Halley's method towards `erf(y) = mass` and `erfc(y) = tail`."""
    root = _exp_of_square(y, 0.5)
    excess = select(mass < 0.7, (_erf_below_one(y) - mass) * root * root, tail * root * root - _scaled_erfc(y))
    newton = excess * (SQRT_PI / 2)
    return y - newton / fma(y, newton, 1)


def inverse_of_erf(mass: Value, tail: Value) -> Value:
    """`erfinv(mass)`, for `mass >= 0`. `tail` is `1 - mass`, which keeps its digits where `mass` nears 1."""
    w = -log(select(mass < 0.5, fma(-mass, mass, 1), fma(tail, mass, tail)))
    central = polynomial(w - 2.5, coefficients.ERFINV)
    y = mass * patched(central, w > 5, lambda: sqrt(w) * polynomial(1 / sqrt(sqrt(w)) - 0.5, coefficients.ERFINV_TAIL))
    return select(tail == 0, INFINITY, _refined(y, mass, tail) if mass.element is F64 else y)


def erfinv(x: Value) -> Value:
    return copysign(inverse_of_erf(abs(x), 1 - abs(x)), x)


def ndtri(p: Value) -> Value:
    """The inverse of `ndtr`."""
    centred = fma(p, 2, -1)
    return copysign(inverse_of_erf(abs(centred), 2 * minimum(p, 1 - p)) * (2 * SQRT_HALF), centred)
