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
    """Each window's maximum, and if asked its index in the plane: the first of equals, or the last NaN."""

    _rank = 1


class MaxPool2d(_MaxPoolNd):
    """`MaxPool1d` in 2 dimensions."""

    _rank = 2


class MaxPool3d(_MaxPoolNd):
    """`MaxPool1d` in 3 dimensions."""

    _rank = 3


class _MaxUnpoolNd(_SlidingPool):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding)
        self._spell_out_window()

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._pool("max_unpool", input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Zeros with `input` at a max pool's `indices`. Of equal indices the last wins, and alone gets a gradient."""

    _rank = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """`MaxUnpool1d` in 2 dimensions."""

    _rank = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """`MaxUnpool1d` in 3 dimensions."""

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
    """Each window's mean. Padding is zeros, which count unless `count_include_pad` is False."""

    _rank = 1


class AvgPool2d(_AvgPoolNd):
    """`AvgPool1d` in 2 dimensions."""

    _rank = 2


class AvgPool3d(_AvgPoolNd):
    """`AvgPool1d` in 3 dimensions."""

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
    """`sum(input ** norm_type) ** (1 / norm_type)` over each window."""

    _rank = 1


class LPPool2d(_LPPoolNd):
    """`LPPool1d` in 2 dimensions."""

    _rank = 2


class LPPool3d(_LPPoolNd):
    """`LPPool1d` in 3 dimensions."""

    _rank = 3


class _AdaptiveMaxPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._pool("adaptive_max_pool", input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that share the input evenly."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """`AdaptiveMaxPool1d` in 2 dimensions."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """`AdaptiveMaxPool1d` in 3 dimensions."""

    _rank = 3


class _AdaptiveAvgPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._pool("adaptive_avg_pool", input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that share the input evenly."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """`AdaptiveAvgPool1d` in 2 dimensions."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """`AdaptiveAvgPool1d` in 3 dimensions."""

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
    """The maxima of windows whose spacing is drawn afresh for each plane."""

    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """`FractionalMaxPool2d` in 3 dimensions."""

    _rank = 3
