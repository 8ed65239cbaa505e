"""Average pooling, and the pools built on it."""

from __future__ import annotations

import math

from evenflame._core.operators import function, overridable, overridable_with_out
from evenflame._core.shapes import per_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.pooling.arguments import (
    OutputSize,
    Sizes,
    adaptive_windows,
    batched,
    check_padding,
    check_rank,
    sliding_windows,
)
from evenflame._ops.pooling.maximum import max_pool
from evenflame._ops.pooling.primitives import AveragePool


def avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    name = f"avg_pool{rank}d"
    check_rank(name, rank, x)
    windows = sliding_windows(
        name, rank, kernel_size, stride, padding, ceil_mode=ceil_mode, counts_padding=count_include_pad
    )
    check_padding(name, windows)
    if divisor_override == 0:
        raise RuntimeError(f"{name}: divisor_override must not be zero.")
    return batched(AveragePool(windows, divisor_override), rank, x)


def adaptive_avg_pool(rank: int, x: Tensor, output_size: OutputSize) -> Tensor:
    windows = adaptive_windows(f"adaptive_avg_pool{rank}d", rank, x, output_size)
    if all(window.count == 1 for window in windows):
        return x.mean(tuple(range(-rank, 0)), keepdim=True)
    return batched(AveragePool(windows, None), rank, x)


def lp_pool(
    rank: int, x: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    if norm_type == 0:
        raise ValueError(f"lp_pool{rank}d: norm_type must not be zero.")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return sign * max_pool(rank, sign * x.abs(), kernel_size, stride, 0, 1, ceil_mode, False)
    volume = math.prod(per_dim(f"lp_pool{rank}d", "kernel_size", kernel_size, rank))
    total = avg_pool(rank, x.pow(norm_type), kernel_size, stride, 0, ceil_mode, True) * volume
    # The root has no slope at zero, so a window that sums to it passes no gradient.
    return total.masked_fill(total == 0, 0).pow(1 / norm_type)


@function
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return each window's mean. Padding is zeros, which count unless `count_include_pad` is False."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


@overridable_with_out
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool1d` in 2 dimensions. `divisor_override` divides each sum in place of the window's size.

    Args:
        input: `([N,] C, H, W)`.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        ceil_mode: keep a last window that hangs over the end.
        count_include_pad: whether padding counts in the divisor.

    Example:
        >>> F.avg_pool2d(ef.arange(16.0).view(1, 4, 4), 2)
        tensor([[[ 2.5000,  4.5000],
                 [10.5000, 12.5000]]])
    """
    return avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@overridable_with_out
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` in 3 dimensions."""
    return avg_pool(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@function
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that share the input evenly."""
    return adaptive_avg_pool(1, input, output_size)


@overridable
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool1d` in 2 dimensions.

    Args:
        input: `([N,] C, H, W)`.
        output_size: one number, or a height and a width.

    Example:
        >>> F.adaptive_avg_pool2d(ef.arange(16.0).view(1, 4, 4), 1)
        tensor([[[7.5000]]])
    """
    return adaptive_avg_pool(2, input, output_size)


@overridable
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool1d` in 3 dimensions."""
    return adaptive_avg_pool(3, input, output_size)


@overridable
def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """Return `sum(input ** norm_type) ** (1 / norm_type)` over each window."""
    return lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@overridable
def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`lp_pool1d` in 2 dimensions."""
    return lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@overridable
def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`lp_pool1d` in 3 dimensions."""
    return lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
