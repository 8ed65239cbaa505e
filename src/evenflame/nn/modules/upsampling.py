"""Layers that resize images."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.tensor import Tensor
from evenflame._ops.interpolation import Factors, Sizes, interpolate
from evenflame.nn.modules.module import Module

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(Module):
    """`nn.functional.interpolate` with fixed settings.

    Args:
        size: the output's size in the dimensions after the first two.
        scale_factor: what those sizes are multiplied by, in place of `size`.
        mode: "nearest", "linear", "bilinear", "bicubic", "trilinear", "area" and the like.
        align_corners: whether the outermost samples of input and output coincide.
        recompute_scale_factor: sample by the ratio of the sizes, and not by `scale_factor` itself.

    Shape:
        `(N, C, *)` with one to three further dimensions, which are resized.

    Example:
        >>> nn.Upsample(scale_factor=2)(ef.tensor([[[1.0, 2.0]]]))
        tensor([[[1., 1., 2., 2.]]])
    """

    def __init__(
        self,
        size: Sizes = None,
        scale_factor: Factors = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if scale_factor is not None:
            scale_factor = (
                tuple(map(float, scale_factor)) if isinstance(scale_factor, Sequence) else float(scale_factor)
            )
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        target = f"size={self.size!r}" if self.scale_factor is None else f"scale_factor={self.scale_factor!r}"
        return f"{target}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` in the nearest mode.

    Args:
        size: the output's size in the dimensions after the first two.
        scale_factor: what those sizes are multiplied by, in place of `size`.

    Shape:
        `(N, C, H, W)`, of which the last two are resized.

    Example:
        >>> nn.UpsamplingNearest2d(scale_factor=2)(ef.randn(1, 3, 4, 4)).shape
        torch.Size([1, 3, 8, 8])
    """

    def __init__(self, size: Sizes = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the bilinear mode, with aligned corners.

    Args:
        size: the output's size in the dimensions after the first two.
        scale_factor: what those sizes are multiplied by, in place of `size`.

    Shape:
        `(N, C, H, W)`, of which the last two are resized.

    Example:
        >>> nn.UpsamplingBilinear2d(scale_factor=2)(ef.randn(1, 3, 4, 4)).shape
        torch.Size([1, 3, 8, 8])
    """

    def __init__(self, size: Sizes = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
