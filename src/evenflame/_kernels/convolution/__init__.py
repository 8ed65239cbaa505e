"""Convolutions in any number of dimensions, plain and transposed, and their weight gradient.

Each is an ordered product (see `product`) whose left operand is read where it lies. An output's terms are
numbered by tap and then by channel, and a weight gradient's by image and then by position. Terms that lie
in the padding are skipped, and keep their numbers.
"""

from evenflame._kernels.convolution.planner import convolve, convolve_transposed
from evenflame._kernels.convolution.weight_gradient import weight_gradient
from evenflame._kernels.convolution.window import Window
from evenflame._kernels.convolution.winograd import with_best_method
