"""Pools, and MaxUnpool."""

from __future__ import annotations

import math

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._known import Known
from evenflame.onnx._operators.convolution import of_rank
from evenflame.onnx._operators.reductions import extreme_value
from evenflame.onnx._operators.registry import translates
from evenflame.onnx._operators.shapes import pad_with
from evenflame.onnx._operators.windows import Ints, Window, explicit_window, window_over


def _is_plain(x: Tensor, window: Window) -> bool:
    """Whether our own pools take the window as it is."""
    narrow = all(2 * amount <= size for amount, size in zip(window.before, window.kernel, strict=True))
    return narrow and window.before == window.after and x.is_floating_point() and x.ndim <= 5


def _overhang(x: Tensor, window: Window, ceil_mode: int) -> list[int]:
    """How far the last window reaches past the padding. None starts in the padding at the end."""
    amounts = []
    for size, span, stride, before, after in zip(x.shape[2:], window.spans, window.strides, *window[3:], strict=True):
        room = size + before + after - span
        amount = -room % stride
        amounts.append(amount if ceil_mode and room + amount < size + before else 0)
    return amounts


def _padded(x: Tensor, window: Window, ceil_mode: int, value: float) -> Tensor:
    after = [a + b for a, b in zip(window.after, _overhang(x, window, ceil_mode), strict=True)]
    return pad_with(x, window.before, after, value)


def _taps(padded: Tensor, window: Window) -> Tensor:
    """Every window's elements, along one new last dimension."""
    for dim, (span, stride, dilation) in enumerate(zip(window.spans, window.strides, window.dilations, strict=True), 2):
        padded = padded.unfold(dim, span, stride)[..., ::dilation]
    return padded.flatten(-len(window.kernel))


@translates("MaxPool")
def max_pool(
    x: Tensor,
    *,
    outputs: int,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    window, sizes = window_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), x.shape[2:]
    pool, volume = of_rank("max_pool", len(sizes)), math.prod(sizes)
    if _is_plain(x, window):
        found = pool(x, kernel_shape, window.strides, window.before, window.dilations, bool(ceil_mode), outputs > 1)
        if outputs == 1:
            return found
        y, places = found
    else:
        padded = _padded(x, window, ceil_mode, extreme_value(x.dtype, lowest=True))
        real = padded if x.is_floating_point() else padded.float()
        y = pool(real, kernel_shape, window.strides, 0, window.dilations).to(x.dtype)
        if outputs == 1:
            return y
        numbered = _taps(_padded(ef.arange(volume).reshape(1, 1, *sizes), window, ceil_mode, volume), window)
        taps = _taps(padded, window)
        places = ef.where((taps == y[..., None]) | taps.isnan(), numbered, volume).amin(-1)
    if storage_order:
        places = ef.arange(volume).reshape(sizes[::-1]).T.reshape(-1)[places]
    planes = ef.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(sizes))
    return y, places + planes * volume


@translates("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    if _is_plain(x, window) and max(window.dilations) == 1:
        pool = of_rank("avg_pool", x.ndim - 2)
        return pool(x, kernel_shape, window.strides, window.before, bool(ceil_mode), bool(count_include_pad))
    if count_include_pad and max(window.dilations) > 1 and any(_overhang(x, window, ceil_mode)):
        raise NotImplementedError("ONNX leaves open what a dilated window that hangs over the padding is divided by.")
    counted = pad_with(x.new_ones(1, 1, *x.shape[2:]), window.before, window.after, float(bool(count_include_pad)))
    counted = pad_with(counted, [0] * len(kernel_shape), _overhang(x, window, ceil_mode))
    return _taps(_padded(x, window, ceil_mode, 0), window).sum(-1) / _taps(counted, window).sum(-1)


@translates("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return ef.linalg.vector_norm(_taps(_padded(x, window, ceil_mode, 0), window), p, -1)


def _spatial_dims(x: Tensor) -> list[int]:
    if x.ndim < 3:
        raise ValueError(f"the input of shape {list(x.shape)} has no spatial dimension.")
    return list(range(2, x.ndim))


@translates("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_dims(x), True)


@translates("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(_spatial_dims(x), True)


@translates("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return ef.linalg.vector_norm(x, p, _spatial_dims(x), True)


@translates("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Known | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = explicit_window(kernel_shape, strides, None, pads)
    sizes = [
        (size - 1) * stride + kernel - before - after
        for size, kernel, stride, _, before, after in zip(x.shape[2:], *window, strict=True)
    ]
    shape = [*x.shape[:2], *sizes] if output_shape is None else output_shape.numbers
    return x.new_zeros(math.prod(shape)).scatter(0, indices.reshape(-1), x.reshape(-1)).reshape(shape)
