"""Linear algebra."""

from evenflame._ops.products.contractions import multi_dot
from evenflame._ops.products.matrices import matmul
from evenflame._ops.reductions.norms import vector_norm

__all__ = ["matmul", "multi_dot", "vector_norm"]
