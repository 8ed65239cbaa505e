"""Matrix products of any shape and strides. Every path here follows the order in `product`, so all agree."""

from evenflame._kernels.matmul.planner import matmul
