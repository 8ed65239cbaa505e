"""Scaled dot-product attention, in memory that grows linearly with length.

A score is `dot(query, key) * scale + mask`, and its weight is `exp(score - the query's highest)`. The
weights, and the values times their weights, are summed in the order of `product`, counting from the query's
first unmasked key. The output is the second sum times the reciprocal of the first, or 0 if every key is masked.
"""

from evenflame._kernels.attention.backward import attention_backward
from evenflame._kernels.attention.forward import attention
from evenflame._kernels.attention.problem import Attention, Dropout
