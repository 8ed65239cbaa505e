"""The hyperbolic functions and their inverses."""

from __future__ import annotations

from evenflame._codegen.builder import Value, copysign, fma, select
from evenflame._kernels.functions import coefficients
from evenflame._kernels.functions.exponential import exp_of_nonpositive
from evenflame._kernels.functions.floats import polynomial


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    near_zero = fma(size * square, polynomial(square, coefficients.TANH), size)
    small = exp_of_nonpositive(-2 * size)
    return copysign(select(size < 0.625, near_zero, fma(small / (1 + small), -2, 1)), x)
