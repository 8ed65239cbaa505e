"""Scaled dot-product attention in the manner of flash attention: tiled, so that memory grows linearly with length.

A score is `dot(query, key) * scale + mask`, and its weight is `exp(score - the query's highest)`. The
weights, and the values times their weights, are summed in the order of `microkernel`, counting from the query's
first unmasked key. The output is the second sum times the reciprocal of the first, or 0 if every key is masked.
"""

from evenflame._kernels.attention.flash import attention
from evenflame._kernels.attention.flash_backward import attention_backward
from evenflame._kernels.attention.problem import Attention, Dropout
