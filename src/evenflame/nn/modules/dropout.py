"""Dropout as layers. They act in training only."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._ops.random.dropout import check_probability
from evenflame.nn import functional as F
from evenflame.nn.modules.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(p)
        self.p, self.inplace = p, inplace

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"


class Dropout(_DropoutNd):
    """Zero each element with probability `p`, and divide the rest by `1 - p`.

    Args:
        p: the probability that an element is zeroed, in training.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> dropout = nn.Dropout(0.5)
        >>> dropout(ef.ones(1000)).unique()
        tensor([0., 2.])
        >>> dropout.eval()(ef.ones(3))
        tensor([1., 1., 1.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_DropoutNd):
    """Dropout of whole channels of an (N, C, L) or (C, L) input.

    Args:
        p: the probability that a channel is zeroed, in training.
        inplace: overwrite the input.

    Example:
        >>> nn.Dropout1d(0.2)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_DropoutNd):
    """Dropout of whole channels of an (N, C, H, W) or (N, C, L) input.

    Args:
        p: the probability that a channel is zeroed, in training.
        inplace: overwrite the input.

    Example:
        >>> nn.Dropout2d(0.2)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 8, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    """Dropout of whole channels of an (N, C, D, H, W) or (C, D, H, W) input.

    Args:
        p: the probability that a channel is zeroed, in training.
        inplace: overwrite the input.

    Example:
        >>> nn.Dropout3d(0.2)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 8, 8, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_DropoutNd):
    """Dropout to SELU's lower limit, which keeps a mean of 0 and a variance of 1.

    Args:
        p: the probability that an element is dropped, in training.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.AlphaDropout(0.1)(ef.randn(4, 6)).shape
        torch.Size([4, 6])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_DropoutNd):
    """AlphaDropout of whole channels.

    Args:
        p: the probability that a channel is dropped, in training.
        inplace: overwrite the input.

    Shape:
        `(N, C, *)`, and the output has the same.

    Example:
        >>> nn.FeatureAlphaDropout(0.1)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 8])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training, self.inplace)
