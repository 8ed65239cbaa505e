"""int8 GEMM and convolution, summed exactly in int32. Any order of the terms gives the same bits."""

from evenflame._kernels.integer.planner import convolve, multiply
