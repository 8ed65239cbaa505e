"""The error function, the normal distribution, and their inverses."""

from __future__ import annotations

from evenflame._codegen.builder import Value, fma, select
from evenflame._core.operators import operator
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._kernels.activations import NORMAL_PEAK
from evenflame._kernels.functions.floats import SQRT_HALF, SQRT_PI
from evenflame._ops.elementary.exponentials import real
from evenflame._ops.outputs import writable
from evenflame._ops.pointwise import unary

_SLOPE = 2 / SQRT_PI


def normal_density(x: Tensor) -> Tensor:
    return (-0.5 * x * x).exp() * NORMAL_PEAK


def _log_ndtr(x: Value) -> Value:
    on_the_left = fma(-0.5 * x, x, functions.log(0.5 * functions.erfcx(abs(x) * SQRT_HALF)))
    return select(x < -1, on_the_left, functions.log1p(-functions.ndtr(-x)))


erf = unary(
    real("erf", functions.erf, lambda grad, x: grad * (-x * x).exp() * _SLOPE, cost=25), "Return the error function."
)
erfc = unary(
    real("erfc", functions.erfc, lambda grad, x: grad * (-x * x).exp() * -_SLOPE, cost=30),
    "Return `1 - erf(input)`, accurately where that is small.",
)
_ERFINV = real("erfinv", functions.erfinv, lambda grad, result: grad * (result * result).exp() / _SLOPE, cost=30)


@operator(in_place=True)
def erfinv(input: Tensor) -> Tensor:
    """Return the inverse of the error function."""
    return writable(_ERFINV(input))


ERFCX = real("erfcx", functions.erfcx, lambda grad, x, result: grad * (2 * x * result - _SLOPE), cost=30)
NDTR = real("ndtr", functions.ndtr, lambda grad, x: grad * normal_density(x), cost=30)
NDTRI = real("ndtri", functions.ndtri, lambda grad, result: grad / normal_density(result), cost=30)
LOG_NDTR = real("log_ndtr", _log_ndtr, lambda grad, x: grad * (2 * NORMAL_PEAK) / ERFCX(x * -SQRT_HALF), cost=90)
