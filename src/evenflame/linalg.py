"""Linear algebra."""

from evenflame._ops.products.contractions import multi_dot
from evenflame._ops.products.matrices import matmul
from evenflame._ops.reductions.matrix_norms import matrix_norm, norm
from evenflame._ops.reductions.norms import vector_norm

__all__ = ["matmul", "matrix_norm", "multi_dot", "norm", "vector_norm"]
