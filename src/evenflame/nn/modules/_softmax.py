"""Layers that turn scores into probabilities."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn.modules.module import Module

__all__ = ["LogSoftmax", "Softmax", "Softmax2d", "Softmin"]


class _AlongDim(Module):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class Softmax(_AlongDim):
    """`exp(input) / sum(exp(input))` along `dim`.

    Args:
        dim: the dimension that holds the classes.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Softmax(dim=-1)(ef.tensor([0.0, 0.0, 1.0]))
        tensor([0.2119, 0.2119, 0.5761])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class Softmin(_AlongDim):
    """`Softmax` of `-input`.

    Args:
        dim: the dimension that holds the classes.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Softmin(dim=-1)(ef.tensor([0.0, 0.0, 1.0]))
        tensor([0.4223, 0.4223, 0.1554])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


class LogSoftmax(_AlongDim):
    """`input - log(sum(exp(input)))` along `dim`.

    Args:
        dim: the dimension that holds the classes.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.LogSoftmax(dim=-1)(ef.tensor([0.0, 0.0, 1.0]))
        tensor([-1.5514, -1.5514, -0.5514])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class Softmax2d(Module):
    """`Softmax` over the channels of (N, C, H, W) or (C, H, W).

    Example:
        >>> nn.Softmax2d()(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 8, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected 3 or 4 dimensions, but got shape {list(input.shape)}.")
        return F.softmax(input, -3)
