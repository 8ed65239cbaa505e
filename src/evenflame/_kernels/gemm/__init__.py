"""GEMM: matrix products of any shape and strides. In BLAS's terms, `left` is A, `right` is B and `depth` is K.

`planner` chooses among the kernels below. All sum in the order that `microkernel` states, so all give the same bits.

    blocked    the general kernel: cache blocks of packed panels, sized by `blocking`
    panelwise  some dozens of rows: one panel at a time is packed into the L1 cache
    gemv       a few rows of `left`, where reading `right` from memory sets the pace
    streaming  the same for large float weights, which it reads from memory in several long streams
    split_k    few outputs and many terms, so that threads share the terms

`grouped` gives each group of rows its own `right`, as a mixture of experts does, with the tasks of those kernels.
"""

from evenflame._kernels.gemm.planner import matmul
