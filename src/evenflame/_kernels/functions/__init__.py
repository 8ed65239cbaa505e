"""Elementary functions of float32 and float64 values, from IEEE operations alone. See docs/accuracy.md."""

from evenflame._kernels.functions.exponential import exp, exp_of_nonpositive, sigmoid
from evenflame._kernels.functions.gaussian import erf
from evenflame._kernels.functions.hyperbolic import tanh
from evenflame._kernels.functions.logarithm import log, log1p
