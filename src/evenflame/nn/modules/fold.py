"""Layers between images and their patches."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._ops.convolution.operators import Sizes
from evenflame._ops.convolution.patches import fold, unfold
from evenflame.nn.modules.module import Module

__all__ = ["Fold", "Unfold"]


class _PatchLayer(Module):
    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, dilation={self.dilation}, padding={self.padding}, stride={self.stride}"


class Unfold(_PatchLayer):
    """Turn `([batch,] channels, height, width)` into `([batch,] channels * taps, positions)`.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        dilation: the spacing of a window's elements.
        padding: how much is added at both ends of each dimension.
        stride: the step between windows.

    Example:
        >>> nn.Unfold(3)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 27, 36])
    """

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_PatchLayer):
    """The transpose of `Unfold`: add patches back into an image of `output_size`.

    Args:
        output_size: the image's height and width.
        kernel_size: the window's size: one number, or one for each dimension.
        dilation: the spacing of a window's elements.
        padding: how much is added at both ends of each dimension.
        stride: the step between windows.

    Shape:
        From `([N,] C * taps, positions)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.Fold((8, 8), kernel_size=3)(ef.randn(2, 27, 36)).shape
        torch.Size([2, 3, 8, 8])
    """

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"
