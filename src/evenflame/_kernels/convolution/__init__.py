"""Convolutions in any number of dimensions, plain and transposed, and their weight gradient.

Each is an ordered product (see `microkernel`). An output's terms are numbered by tap and then by channel, and a weight
gradient's by image and then by position. Terms that lie in the padding keep their numbers. `planner` chooses among:

    direct     an implicit GEMM, with vectors across output channels or groups; it can do anything
    planar     an implicit GEMM with vectors across pixels, for channels-first tensors and few channels
    depthwise  one filter for each channel
    overlap_add  transposed, in one dimension, with a long stride and few output channels
    winograd   3x3 with fewer multiplications, and the only one that rounds differently
"""

from evenflame._kernels.convolution.planner import convolve, convolve_transposed
from evenflame._kernels.convolution.weight_gradient import weight_gradient
from evenflame._kernels.convolution.window import Window
from evenflame._kernels.convolution.winograd import with_best_method
