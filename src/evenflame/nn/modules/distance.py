"""Layers that compare vectors."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn.modules.module import Module

__all__ = ["CosineSimilarity", "PairwiseDistance"]


class CosineSimilarity(Module):
    """The cosine of the angle between vectors along `dim`.

    Args:
        dim: the dimension that holds the vectors.
        eps: the least value that a norm counts as.

    Shape:
        Two inputs that broadcast. The output lacks `dim`.

    Example:
        >>> nn.CosineSimilarity()(ef.tensor([[3.0, 4.0]]), ef.tensor([[1.0, 0.0]]))
        tensor([0.6000])
    """

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """The norm of order `p` of `x1 - x2 + eps` along the last dimension.

    Args:
        p: the order of the norm.
        eps: added to each difference, so that the gradient is finite at zero.
        keepdim: keep the last dimension, with size 1.

    Shape:
        From two of `(N, D)` to `(N,)`.

    Example:
        >>> nn.PairwiseDistance()(ef.tensor([[3.0, 4.0]]), ef.zeros(1, 2))
        tensor([5.0000])
    """

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
