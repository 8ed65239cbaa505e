"""Layers that trade channels for pixels."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._ops.shuffling import pixel_shuffle, pixel_unshuffle
from evenflame.nn.modules.module import Module

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Module):
    """Turn (*, C r r, H, W) into (*, C, H r, W r).

    Args:
        upscale_factor: r.

    Example:
        >>> nn.PixelShuffle(2)(ef.randn(1, 12, 4, 4)).shape
        torch.Size([1, 3, 8, 8])
    """

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return f"upscale_factor={self.upscale_factor}"


class PixelUnshuffle(Module):
    """Turn (*, C, H r, W r) into (*, C r r, H, W).

    Args:
        downscale_factor: r.

    Example:
        >>> nn.PixelUnshuffle(2)(ef.randn(1, 3, 8, 8)).shape
        torch.Size([1, 12, 4, 4])
    """

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return f"downscale_factor={self.downscale_factor}"
