"""The error function and the normal distribution."""

from __future__ import annotations

from evenflame._codegen.builder import Value, copysign, fma, minimum, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.exponential import exp_of_nonpositive
from evenflame._kernels.functions.floats import polynomial


def _scaled_erfc(size: Value) -> Value:
    """`exp(size^2) * erfc(size)`, for a finite `size >= 0`."""
    return polynomial((size - 2) / (size + 2), coefficients.ERFC) / (size + 2)


def erf(x: Value) -> Value:
    size = minimum(6, abs(x))
    square = size * size
    near_zero = fma(size, polynomial(square, coefficients.ERF), size)
    return copysign(select(size < 1, near_zero, fma(-exp_of_nonpositive(-square), _scaled_erfc(size), 1)), x)
