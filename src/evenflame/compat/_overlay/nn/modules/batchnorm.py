"""PyTorch keeps each lazy layer beside its ordinary one."""

from evenflame.nn import LazyBatchNorm1d, LazyBatchNorm2d, LazyBatchNorm3d

__all__ = ["LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d"]
