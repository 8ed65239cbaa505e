"""Elementary functions of float32 and float64 values, from IEEE operations alone. See docs/accuracy.md."""

from evenflame._kernels.functions.division import fmod, remainder
from evenflame._kernels.functions.exponential import exp, exp2, exp_of_nonpositive, expm1, sigmoid
from evenflame._kernels.functions.gamma import digamma, lgamma, zeta
from evenflame._kernels.functions.gaussian import erf, erfc, erfcx, erfinv, ndtr, ndtri
from evenflame._kernels.functions.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from evenflame._kernels.functions.incomplete_gamma import igamma, igammac
from evenflame._kernels.functions.inverse_trigonometric import acos, asin, atan, atan2
from evenflame._kernels.functions.logarithm import log, log1p, log2, log10
from evenflame._kernels.functions.power import hypot, pow
from evenflame._kernels.functions.trigonometric import cos, sin, sin_pi, tan
