"""Max pooling, and the unpooling that puts maxima back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.operators import function, operator, ops, overridable
from evenflame._core.shapes import as_sizes
from evenflame._core.tensor import Tensor
from evenflame._kernels.pooling import Sliding, Windows
from evenflame._ops.pooling.arguments import (
    OutputSize,
    Sizes,
    adaptive_windows,
    batched,
    check_padding,
    check_rank,
    sliding_windows,
)
from evenflame._ops.pooling.primitives import MaxPool, Place


def _maxima(x: Tensor, windows: tuple[Windows, ...], return_indices: bool) -> Any:
    rank = len(windows)
    if return_indices:
        return batched(MaxPool(windows, dtypes.int64), rank, x)
    if not x._may_be_differentiated():
        return batched(MaxPool(windows, None), rank, x)
    # Only the gradient will see these indices, so they can be narrow.
    index_dtype = dtypes.int32 if math.prod(x.shape[-rank:]) < 1 << 31 else dtypes.int64
    return batched(MaxPool(windows, index_dtype), rank, x)[0]


def max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    name = f"max_pool{rank}d"
    check_rank(name, rank, x)
    windows = sliding_windows(name, rank, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
    check_padding(name, windows)
    if not return_indices and any(_skips_input(*pair) for pair in zip(windows, x.shape[-rank:], strict=True)):
        return _maxima_of_padded(x, windows)
    return _maxima(x, windows, return_indices)


def _skips_input(window: Sliding, size: int) -> bool:
    return window.dilation > 1 and size > 0 and window.output_size(size) > 0 and window.has_empty_window(size)


def _maxima_of_padded(x: Tensor, windows: Sequence[Sliding]) -> Tensor:
    """A dilated window can hold only padding. The kernel needs an element in each, so the padding is made real."""
    margins = [window.padding for window in reversed(windows) for _ in range(2)]
    padded = ops.constant_pad_nd(x, margins, x.dtype._scalar.lowest)
    result = _maxima(padded, tuple(dataclasses.replace(window, padding=0) for window in windows), False)
    counts = (window.output_size(size) for window, size in zip(windows, x.shape[-len(windows) :], strict=True))
    return result[(..., *map(slice, counts))]


def adaptive_max_pool(rank: int, x: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    return _maxima(x, adaptive_windows(f"adaptive_max_pool{rank}d", rank, x, output_size), return_indices)


def max_unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{rank}d"
    check_rank(name, rank, x)
    if indices.dtype is not dtypes.int64 or indices.shape != x.shape:
        raise RuntimeError(f"{name}: indices must be int64{list(x.shape)}, but got {indices._type}.")
    windows = sliding_windows(name, rank, kernel_size, stride, padding)
    return batched(Place(_unpooled_size(name, x, windows, output_size), adds=False), rank, x, indices)


def _unpooled_size(name: str, x: Tensor, windows: Sequence[Sliding], wanted: Sequence[int] | None) -> tuple[int, ...]:
    rank = len(windows)
    pooled = zip(x.shape[-rank:], windows, strict=True)
    usual = tuple((size - 1) * window.stride + window.kernel - 2 * window.padding for size, window in pooled)
    if wanted is None:
        return usual
    sizes = as_sizes([wanted])
    if len(sizes) not in (rank, x.ndim, rank + 2):
        raise ValueError(f"{name}: output_size must have {rank} or {rank + 2} sizes, but got {list(sizes)}.")
    # There is no greatest size: the pool may have been dilated.
    least = [size - window.stride + 1 for size, window in zip(usual, windows, strict=True)]
    if any(size < bound for size, bound in zip(sizes[-rank:], least, strict=True)):
        raise ValueError(
            f"{name}: output_size {list(sizes)} is too small for shape {list(x.shape)}. The least is {least}."
        )
    return sizes[-rank:]


@function
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return each window's maximum, and if asked its index in the plane: the first of equals, or the last NaN."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@function
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool1d` in 2 dimensions.

    Args:
        input: `([N,] C, H, W)`.
        kernel_size: the window's size: one number, or one for each dimension.
        stride: the step between windows, by default `kernel_size`.
        padding: how much is added at both ends of each dimension.
        dilation: the spacing of a window's elements.
        ceil_mode: keep a last window that hangs over the end.
        return_indices: also return where each maximum was, for unpooling.

    Example:
        >>> F.max_pool2d(ef.arange(16.0).view(1, 4, 4), 2)
        tensor([[[ 5.,  7.],
                 [13., 15.]]])
    """
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@function
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool1d` in 3 dimensions."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@overridable
def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Return the maxima of `output_size` windows that share the input evenly."""
    return adaptive_max_pool(1, input, output_size, return_indices)


@operator(method=False, name="adaptive_max_pool1d")
def _adaptive_max_pool1d_with_indices(input: Tensor, output_size: OutputSize) -> Any:
    """`nn.functional.adaptive_max_pool1d`, always with the indices."""
    return adaptive_max_pool(1, input, output_size, return_indices=True)


@overridable
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool1d` in 2 dimensions."""
    return adaptive_max_pool(2, input, output_size, return_indices)


@overridable
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool1d` in 3 dimensions."""
    return adaptive_max_pool(3, input, output_size, return_indices)


@overridable
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros with `input` placed at `indices`. Of equal indices the last wins, and alone gets a gradient."""
    return max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


@overridable
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool1d` in 2 dimensions."""
    return max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


@overridable
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool1d` in 3 dimensions."""
    return max_unpool(3, input, indices, kernel_size, stride, padding, output_size)
