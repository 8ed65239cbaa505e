"""Linear algebra."""

from evenflame._ops.reductions.norms import vector_norm

__all__ = ["vector_norm"]
