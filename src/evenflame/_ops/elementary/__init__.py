"""Elementary and special functions of each element. docs/accuracy.md states their errors."""

from evenflame._ops.elementary import (
    bessel,
    exponentials,
    gamma,
    gaussian,
    polynomials,
    powers,
    remainders,
    representation,
    trigonometry,
)
