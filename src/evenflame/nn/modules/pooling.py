"""Pooling and unpooling layers. An input is (N, C, *space), or (C, *space)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from evenflame._core.purity import pure_method
from evenflame._core.shapes import per_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.pooling import fractional
from evenflame._ops.pooling.arguments import OutputSize, Sizes
from evenflame.nn import functional
from evenflame.nn.modules.module import Module

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


@pure_method
class _Pool(Module):
    _rank: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")

    def _pool(self, name: str, *arguments: Any) -> Any:
        """Go through the public function, which is where `__torch_function__` sees the call."""
        return getattr(functional, f"{name}{self._rank}d")(*arguments)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


@pure_method
class _SlidingPool(_Pool):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding

    def _spell_out_window(self) -> None:
        """Keep each setting as a tuple, with one number for each dimension."""
        for name in _Pool._shown:
            setattr(self, name, per_dim(type(self).__name__, name, getattr(self, name), self._rank))


class _MaxPoolNd(_SlidingPool):
    _shown = (*_Pool._shown, "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._pool("max_pool", input, *window, self.ceil_mode, self.return_indices)


class MaxPool1d(_MaxPoolNd):
    """Each window's maximum, and if asked its index in the plane: the first of equals, or the last NaN.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        dilation: the spacing of a window's elements.
        return_indices: also return where each maximum was, for unpooling.
        ceil_mode: keep a last window that hangs over the end.

    Shape:
        `([N,] C, L)`, where each size becomes `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    Example:
        >>> nn.MaxPool1d(2)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 4])
    """

    _rank = 1


class MaxPool2d(_MaxPoolNd):
    """`MaxPool1d` in 2 dimensions.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        dilation: the spacing of a window's elements.
        return_indices: also return where each maximum was, for unpooling.
        ceil_mode: keep a last window that hangs over the end.

    Shape:
        `([N,] C, H, W)`, where each size becomes `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride +
        1`.

    Example:
        >>> nn.MaxPool2d(2)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 4, 4])
    """

    _rank = 2


class MaxPool3d(_MaxPoolNd):
    """`MaxPool1d` in 3 dimensions.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        dilation: the spacing of a window's elements.
        return_indices: also return where each maximum was, for unpooling.
        ceil_mode: keep a last window that hangs over the end.

    Shape:
        `([N,] C, D, H, W)`, where each size becomes `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride
        + 1`.

    Example:
        >>> nn.MaxPool3d(2)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 4, 4, 4])
    """

    _rank = 3


class _MaxUnpoolNd(_SlidingPool):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding)
        self._spell_out_window()

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._pool("max_unpool", input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Zeros with `input` at a max pool's `indices`. Of equal indices the last wins, and alone gets a gradient.

    Args:
        kernel_size: that of the pool.
        stride: that of the pool.
        padding: that of the pool.

    Shape:
        `([N,] C, L)`, where each size becomes `(size - 1) * stride - 2 * padding + kernel_size`, or the
        call's `output_size`.

    Example:
        >>> pooled, indices = nn.MaxPool1d(2, return_indices=True)(ef.randn(2, 3, 8))
        >>> nn.MaxUnpool1d(2)(pooled, indices).shape
        torch.Size([2, 3, 8])
    """

    _rank = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """`MaxUnpool1d` in 2 dimensions.

    Args:
        kernel_size: that of the pool.
        stride: that of the pool.
        padding: that of the pool.

    Shape:
        `([N,] C, H, W)`, where each size becomes `(size - 1) * stride - 2 * padding + kernel_size`, or the
        call's `output_size`.

    Example:
        >>> pooled, indices = nn.MaxPool2d(2, return_indices=True)(ef.randn(2, 3, 8, 8))
        >>> nn.MaxUnpool2d(2)(pooled, indices).shape
        torch.Size([2, 3, 8, 8])
    """

    _rank = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """`MaxUnpool1d` in 3 dimensions.

    Args:
        kernel_size: that of the pool.
        stride: that of the pool.
        padding: that of the pool.

    Shape:
        `([N,] C, D, H, W)`, where each size becomes `(size - 1) * stride - 2 * padding + kernel_size`, or the
        call's `output_size`.

    Example:
        >>> pooled, indices = nn.MaxPool3d(2, return_indices=True)(ef.randn(2, 3, 8, 8, 8))
        >>> nn.MaxUnpool3d(2)(pooled, indices).shape
        torch.Size([2, 3, 8, 8, 8])
    """

    _rank = 3


class _AvgPoolNd(_SlidingPool):
    divisor_override: int | None = None  # An AvgPool1d that PyTorch saved has none.

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override
        if self._rank == 1:
            self._spell_out_window()

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisor = () if self._rank == 1 and self.divisor_override is None else (self.divisor_override,)
        return self._pool("avg_pool", input, *window, self.count_include_pad, *divisor)


class AvgPool1d(_AvgPoolNd):
    """Each window's mean. Padding is zeros, which count unless `count_include_pad` is False.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        ceil_mode: keep a last window that hangs over the end.
        count_include_pad: whether padding counts in the divisor.
        divisor_override: a divisor in place of the window's size.

    Shape:
        `([N,] C, L)`, where each size becomes `(size + 2 * padding - kernel_size) // stride + 1`.

    Example:
        >>> nn.AvgPool1d(2)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 4])
    """

    _rank = 1


class AvgPool2d(_AvgPoolNd):
    """`AvgPool1d` in 2 dimensions.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        ceil_mode: keep a last window that hangs over the end.
        count_include_pad: whether padding counts in the divisor.
        divisor_override: a divisor in place of the window's size.

    Shape:
        `([N,] C, H, W)`, where each size becomes `(size + 2 * padding - kernel_size) // stride + 1`.

    Example:
        >>> nn.AvgPool2d(2)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 4, 4])
    """

    _rank = 2


class AvgPool3d(_AvgPoolNd):
    """`AvgPool1d` in 3 dimensions.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        ceil_mode: keep a last window that hangs over the end.
        count_include_pad: whether padding counts in the divisor.
        divisor_override: a divisor in place of the window's size.

    Shape:
        `([N,] C, D, H, W)`, where each size becomes `(size + 2 * padding - kernel_size) // stride + 1`.

    Example:
        >>> nn.AvgPool3d(2)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 4, 4, 4])
    """

    _rank = 3


class _LPPoolNd(_Pool):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return self._pool("lp_pool", input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPoolNd):
    """`sum(input ** norm_type) ** (1 / norm_type)` over each window.

    Args:
        norm_type: the power.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        ceil_mode: keep a last window that hangs over the end.

    Shape:
        `([N,] C, L)`, where each size becomes `(size - kernel_size) // stride + 1`.

    Example:
        >>> nn.LPPool1d(2, kernel_size=2)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 4])
    """

    _rank = 1


class LPPool2d(_LPPoolNd):
    """`LPPool1d` in 2 dimensions.

    Args:
        norm_type: the power.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        ceil_mode: keep a last window that hangs over the end.

    Shape:
        `([N,] C, H, W)`, where each size becomes `(size - kernel_size) // stride + 1`.

    Example:
        >>> nn.LPPool2d(2, kernel_size=2)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 4, 4])
    """

    _rank = 2


class LPPool3d(_LPPoolNd):
    """`LPPool1d` in 3 dimensions.

    Args:
        norm_type: the power.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        ceil_mode: keep a last window that hangs over the end.

    Shape:
        `([N,] C, D, H, W)`, where each size becomes `(size - kernel_size) // stride + 1`.

    Example:
        >>> nn.LPPool3d(2, kernel_size=2)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 4, 4, 4])
    """

    _rank = 3


class _AdaptiveMaxPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._pool("adaptive_max_pool", input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that share the input evenly.

    Args:
        output_size: the result's size.
        return_indices: also return where each maximum was, for unpooling.

    Shape:
        From `([N,] C, L)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.AdaptiveMaxPool1d(3)(ef.randn(2, 4, 8)).shape
        torch.Size([2, 4, 3])
    """

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """`AdaptiveMaxPool1d` in 2 dimensions.

    Args:
        output_size: the result's size: one number, or one for each dimension, where None keeps the input's.
        return_indices: also return where each maximum was, for unpooling.

    Shape:
        From `([N,] C, H, W)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.AdaptiveMaxPool2d(3)(ef.randn(2, 4, 8, 8)).shape
        torch.Size([2, 4, 3, 3])
    """

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """`AdaptiveMaxPool1d` in 3 dimensions.

    Args:
        output_size: the result's size: one number, or one for each dimension, where None keeps the input's.
        return_indices: also return where each maximum was, for unpooling.

    Shape:
        From `([N,] C, D, H, W)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.AdaptiveMaxPool3d(3)(ef.randn(2, 4, 8, 8, 8)).shape
        torch.Size([2, 4, 3, 3, 3])
    """

    _rank = 3


class _AdaptiveAvgPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._pool("adaptive_avg_pool", input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that share the input evenly.

    Args:
        output_size: the result's size.

    Shape:
        From `([N,] C, L)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.AdaptiveAvgPool1d(3)(ef.randn(2, 4, 8)).shape
        torch.Size([2, 4, 3])
    """

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """`AdaptiveAvgPool1d` in 2 dimensions.

    Args:
        output_size: the result's size: one number, or one for each dimension, where None keeps the input's.

    Shape:
        From `([N,] C, H, W)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.AdaptiveAvgPool2d(3)(ef.randn(2, 4, 8, 8)).shape
        torch.Size([2, 4, 3, 3])
    """

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """`AdaptiveAvgPool1d` in 3 dimensions.

    Args:
        output_size: the result's size: one number, or one for each dimension, where None keeps the input's.

    Shape:
        From `([N,] C, D, H, W)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.AdaptiveAvgPool3d(3)(ef.randn(2, 4, 8, 8, 8)).shape
        torch.Size([2, 4, 3, 3, 3])
    """

    _rank = 3


class _FractionalMaxPoolNd(_Pool):
    _shown = ()

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: fractional.Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{type(self).__name__}: give either output_size or output_ratio.")
        self.kernel_size, self.output_size, self.output_ratio = (
            (x,) * self._rank if isinstance(x, (int, float)) else x for x in (kernel_size, output_size, output_ratio)
        )
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return self._pool("fractional_max_pool", input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """The maxima of windows whose spacing is drawn afresh for each plane.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        output_size: the result's size.
        output_ratio: the result's size as a share of the input's, in place of `output_size`.
        return_indices: also return where each maximum was, for unpooling.

    Shape:
        From `([N,] C, H, W)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.FractionalMaxPool2d(2, output_size=5)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 5, 5])
    """

    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """`FractionalMaxPool2d` in 3 dimensions.

    Args:
        kernel_size: the window's size: one number, or one for each dimension.
        output_size: the result's size.
        output_ratio: the result's size as a share of the input's, in place of `output_size`.
        return_indices: also return where each maximum was, for unpooling.

    Shape:
        From `([N,] C, D, H, W)` to `([N,] C, *output_size)`.

    Example:
        >>> nn.FractionalMaxPool3d(2, output_size=5)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 5, 5, 5])
    """

    _rank = 3
