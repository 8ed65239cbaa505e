"""PyTorch keeps each lazy layer beside its ordinary one."""

from evenflame.nn import LazyLinear

__all__ = ["LazyLinear"]
