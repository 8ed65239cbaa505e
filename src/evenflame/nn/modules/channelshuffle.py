"""The layer that mixes groups of channels."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._ops.shuffling import channel_shuffle
from evenflame.nn.modules.module import Module

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Module):
    """Interleave the channels of `groups` equal groups.

    Args:
        groups: divides the number of channels.

    Shape:
        `(N, C, *)`, and the output has the same.

    Example:
        >>> nn.ChannelShuffle(2)(ef.arange(4).view(1, 4, 1)).flatten()
        tensor([0, 2, 1, 3])
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return f"groups={self.groups}"
