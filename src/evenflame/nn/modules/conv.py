"""Convolutional layers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from evenflame._core.operators import ops
from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame._ops.convolution.operators import Sizes
from evenflame._ops.padding import pad
from evenflame.nn import init
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.utils import _ntuple
from evenflame.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


@pure_method
class _ConvNd(Module):
    """The settings and parameters that all convolutional layers have."""

    _rank: ClassVar[int]
    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name, per_axis = type(self).__name__, _ntuple(getattr(self, "_rank", 1))
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = per_axis(kernel_size), per_axis(stride), per_axis(dilation)
        self.padding: Any = padding if isinstance(padding, str) else per_axis(padding)
        self.transposed, self.output_padding, self.padding_mode = transposed, per_axis(output_padding), padding_mode
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups must be a positive divisor of in_channels and out_channels, "
                f"but got {groups} for {in_channels} and {out_channels}."
            )
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or numbers, but got {padding!r}.")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, but got {self.stride}.")
        if padding_mode not in (modes := _PADDING_MODES[:1] if transposed else _PADDING_MODES):
            raise ValueError(f"{name}: padding_mode must be one of {list(modes)}, but got {padding_mode!r}.")

        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = Parameter(ops.empty(first, second // groups, *self.kernel_size, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `pad` takes it."""
        if self.padding == "same":
            totals = [gap * (taps - 1) for taps, gap in zip(self.kernel_size, self.dilation, strict=True)]
        else:
            totals = [0] * self._rank if self.padding == "valid" else [2 * size for size in self.padding]
        return [(total + extra) // 2 for total in reversed(totals) for extra in (0, 1)]

    def extra_repr(self) -> str:
        rank = len(self.kernel_size)
        usual = {"padding": (0,) * rank, "dilation": (1,) * rank, "output_padding": (0,) * rank, "groups": 1}
        shown = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"]
        shown += [f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value]
        shown += ["bias=False"] * (self.bias is None)
        shown += [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        return ", ".join(shown)


@pure_method
class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = kernel_size, stride, padding, dilation, False, 0, groups
        super().__init__(in_channels, out_channels, *settings, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        convolve: Callable[..., Tensor] = getattr(ops, f"conv{self._rank}d")
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)


@pure_method
class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = kernel_size, stride, padding, dilation, True, output_padding, groups
        super().__init__(in_channels, out_channels, *settings, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """A stride makes several sizes of output possible, and `output_size` picks one."""
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._rank, self.dilation
        )
        convolve: Callable[..., Tensor] = getattr(ops, f"conv_transpose{self._rank}d")
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Any,
        padding: Any,
        kernel_size: Any,
        num_spatial_dims: int,
        dilation: Any = None,
    ) -> tuple[int, ...]:
        if output_size is None:
            return self.output_padding
        name, rank = type(self).__name__, num_spatial_dims
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(
                f"{name}: output_size must have {rank} or {input.ndim} sizes, but got {list(output_size)}."
            )
        axes = zip(input.shape[-rank:], stride, padding, dilation or [1] * rank, kernel_size, strict=True)
        least = [(size - 1) * step - 2 * margin + gap * (taps - 1) + 1 for size, step, margin, gap, taps in axes]
        extra = tuple(map(operator.sub, output_size[-rank:], least))
        if not all(0 <= size < step for size, step in zip(extra, stride, strict=True)):
            most = [size + step - 1 for size, step in zip(least, stride, strict=True)]
            raise ValueError(
                f"{name}: an input of size {list(input.shape[-rank:])} gives an output from {least} to {most}, "
                f"but output_size is {list(output_size)}."
            )
        return extra


class Conv1d(_Conv):
    """A convolution over `([batch,] in_channels, length)`.

    Args:
        in_channels: the channels of the input.
        out_channels: the channels of the output.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows.
        padding: how much is added at both ends of each dimension, or "same" or "valid".
        dilation: the spacing of a window's elements.
        groups: into how many independent groups both sets of channels are split.
        bias: whether to add a learnt bias.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    Shape:
        From `([N,] in_channels, L)` to `([N,] out_channels, L)`, where each size becomes
        `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    Example:
        >>> nn.Conv1d(3, 16, kernel_size=3, stride=2, padding=1)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 16, 4])
    """

    _rank = 1


class Conv2d(_Conv):
    """A convolution over `([batch,] in_channels, height, width)`.

    Args:
        in_channels: the channels of the input.
        out_channels: the channels of the output.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows.
        padding: how much is added at both ends of each dimension, or "same" or "valid".
        dilation: the spacing of a window's elements.
        groups: into how many independent groups both sets of channels are split.
        bias: whether to add a learnt bias.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    Shape:
        From `([N,] in_channels, H, W)` to `([N,] out_channels, H, W)`, where each size becomes
        `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    Example:
        >>> nn.Conv2d(3, 16, kernel_size=3, stride=2, padding=1)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 16, 4, 4])
    """

    _rank = 2


class Conv3d(_Conv):
    """A convolution over `([batch,] in_channels, depth, height, width)`.

    Args:
        in_channels: the channels of the input.
        out_channels: the channels of the output.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows.
        padding: how much is added at both ends of each dimension, or "same" or "valid".
        dilation: the spacing of a window's elements.
        groups: into how many independent groups both sets of channels are split.
        bias: whether to add a learnt bias.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    Shape:
        From `([N,] in_channels, D, H, W)` to `([N,] out_channels, D, H, W)`, where each size becomes
        `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    Example:
        >>> nn.Conv3d(3, 16, kernel_size=3, stride=2, padding=1)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 16, 4, 4, 4])
    """

    _rank = 3


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, which a stride makes enlarge its input.

    Args:
        in_channels: the channels of the input.
        out_channels: the channels of the output.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the factor by which the input is spread out.
        padding: how much is cut from both ends of each dimension of the output.
        output_padding: how much is added back at the far end, where a stride leaves the size open.
        groups: into how many independent groups both sets of channels are split.
        bias: whether to add a learnt bias.
        dilation: the spacing of a window's elements.
        padding_mode: only "zeros".

    Shape:
        From `([N,] in_channels, L)` to `([N,] out_channels, L)`, where each size becomes
        `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    Example:
        >>> nn.ConvTranspose1d(3, 16, kernel_size=2, stride=2)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 16, 16])
    """

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, which a stride makes enlarge its input.

    Args:
        in_channels: the channels of the input.
        out_channels: the channels of the output.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the factor by which the input is spread out.
        padding: how much is cut from both ends of each dimension of the output.
        output_padding: how much is added back at the far end, where a stride leaves the size open.
        groups: into how many independent groups both sets of channels are split.
        bias: whether to add a learnt bias.
        dilation: the spacing of a window's elements.
        padding_mode: only "zeros".

    Shape:
        From `([N,] in_channels, H, W)` to `([N,] out_channels, H, W)`, where each size becomes
        `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    Example:
        >>> nn.ConvTranspose2d(3, 16, kernel_size=2, stride=2)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 16, 16, 16])
    """

    _rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`, which a stride makes enlarge its input.

    Args:
        in_channels: the channels of the input.
        out_channels: the channels of the output.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the factor by which the input is spread out.
        padding: how much is cut from both ends of each dimension of the output.
        output_padding: how much is added back at the far end, where a stride leaves the size open.
        groups: into how many independent groups both sets of channels are split.
        bias: whether to add a learnt bias.
        dilation: the spacing of a window's elements.
        padding_mode: only "zeros".

    Shape:
        From `([N,] in_channels, D, H, W)` to `([N,] out_channels, D, H, W)`, where each size becomes
        `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    Example:
        >>> nn.ConvTranspose3d(3, 16, kernel_size=2, stride=2)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 16, 16, 16, 16])
    """

    _rank = 3
