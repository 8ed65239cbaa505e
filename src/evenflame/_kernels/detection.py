"""Kernels of object detectors: non-maximum suppression, and pooling over regions of interest.

A region is five numbers: its image's place in the batch, then its left, top, right and bottom.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Number,
    Plan,
    Pointer,
    Value,
    Variable,
    ceil,
    copysign,
    fail,
    floor,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    spans,
    split_index,
    target,
    tasks,
    trunc,
    when,
)
from evenflame._kernels.copy import contiguous, copy

MOST_SAMPLES_ALONG_BIN = 4096
"""A region that needs more is taken for a mistake, since one of size 1e30 would never finish."""
_CHANNELS_PER_TASK = 64


@kernel
def _suppress(sides: Pointer, kept: Pointer, count: Value, threshold: Value) -> None:
    left, top, right, bottom = (sides + side * count for side in range(4))
    limit = threshold.to(sides.element.computed)
    for _ in tasks():
        for best in loop(count):
            with when(kept[best]):
                area = (right[best] - left[best]) * (bottom[best] - top[best])
                for span in spans(best + 1, count, lanes=target().lanes(sides.element)):
                    width = maximum(minimum(right[span], right[best]) - maximum(left[span], left[best]), 0)
                    height = maximum(minimum(bottom[span], bottom[best]) - maximum(top[span], top[best]), 0)
                    shared = width * height
                    union = area + (right[span] - left[span]) * (bottom[span] - top[span]) - shared
                    kept[span] = kept[span] & ~(shared / union > limit)


def suppress(plan: Plan, boxes: Buffer, threshold: Number, kept: Buffer) -> None:
    """Plan marking the boxes, best first, that overlap no earlier kept box by more than `threshold`."""
    copy(plan, True, kept)
    plan.launch(_suppress(contiguous(plan, boxes.permute(1, 0)), kept, boxes.shape[0], threshold))


class _Sizes(NamedTuple):
    """Integers in a plan, and `Value`s in a kernel."""

    images: Any
    channels: Any
    height: Any
    width: Any
    rows: Any
    """Of bins."""
    columns: Any


def _bad_region(position: int) -> Exception:
    return RuntimeError(
        f"region {position} names an image outside the batch, or needs over {MOST_SAMPLES_ALONG_BIN} samples a bin."
    )


def _image_of(regions: Pointer, region: Value, sizes: _Sizes) -> Value:
    image = regions[region * 5].to(I64)
    with when((image < 0) | (image >= sizes.images)):
        fail(region)
    return image


class _Axis:
    """Where a region's bins and samples lie along the height or the width."""

    def __init__(self, ends: Pointer, scale: Value, bins: Value, ratio: Value, size: Value, aligned: bool) -> None:
        shift = 0.5 if aligned else 0.0
        self.start, self.size = ends[0] * scale - shift, size
        extent = ends[2] * scale - shift - self.start
        self.real = scale.element
        self.bin = (extent if aligned else maximum(extent, 1)) / bins.to(self.real)
        self.count = select(ratio > 0, ratio, maximum(ceil(self.bin).to(I64), 0))

    def samples(self, bin: Value) -> Iterator[list[tuple[Value, Value]]]:
        """For each of a bin's samples that touches the image: its two neighbours, with their weights."""
        last = self.size - 1
        for sample in loop(self.count):
            within = (sample.to(self.real) + 0.5) * self.bin / self.count.to(self.real)
            at = self.start + bin.to(self.real) * self.bin + within
            with when((at >= -1) & (at <= (last + 1).to(self.real))):
                at = minimum(maximum(at, 0), last.to(self.real))
                below = minimum(floor(at).to(I64), last)
                share = at - below.to(self.real)
                yield [(below, 1 - share), (minimum(below + 1, last), share)]


def _taps(
    regions: Pointer, region: Value, sizes: _Sizes, scale: Value, ratio: Value, aligned: bool
) -> Iterator[tuple[Value, list[tuple[Value, Value]]]]:
    """For each sample of a region: its bin's number, and the four pixels that it reads with their weights."""
    first_row = _image_of(regions, region, sizes) * sizes.height
    scale = scale.to(regions.element)
    across = _Axis(regions + (region * 5 + 1), scale, sizes.columns, ratio, sizes.width, aligned)
    down = _Axis(regions + (region * 5 + 2), scale, sizes.rows, ratio, sizes.height, aligned)
    with when(maximum(across.count, down.count) > MOST_SAMPLES_ALONG_BIN):
        fail(region)
    share = 1 / maximum(across.count * down.count, 1).to(regions.element)
    for row in loop(sizes.rows):
        for column in loop(sizes.columns):
            bin = (region * sizes.rows + row) * sizes.columns + column
            for ys in down.samples(row):
                for xs in across.samples(column):
                    yield bin, [((first_row + y) * sizes.width + x, wy * wx * share) for y, wy in ys for x, wx in xs]


@kernel
def _align(
    pixels: Pointer, regions: Pointer, bins: Pointer, sizes: _Sizes, scale: Value, ratio: Value, *, aligned: bool
) -> None:
    for region in tasks():
        for bin, taps in _taps(regions, region, sizes, scale, ratio, aligned):
            totals = bins + bin * sizes.channels
            for span in spans(sizes.channels, lanes=target().lanes(pixels.element)):
                total = Variable(totals[span])
                for pixel, weight in taps:
                    total.value = fma((pixels + pixel * sizes.channels)[span], weight, total.value)
                totals[span] = total.value


@kernel
def _spread(
    pixels: Pointer,
    regions: Pointer,
    bins: Pointer,
    sizes: _Sizes,
    scale: Value,
    ratio: Value,
    count: Value,
    *,
    aligned: bool,
) -> None:
    """A task owns some channels and takes the regions in order, so overlaps are added one way."""
    for task in tasks():
        first = task * _CHANNELS_PER_TASK
        stop = minimum(first + _CHANNELS_PER_TASK, sizes.channels)
        for region in loop(count):
            for bin, taps in _taps(regions, region, sizes, scale, ratio, aligned):
                for span in spans(first, stop, lanes=target().lanes(pixels.element)):
                    grad = (bins + bin * sizes.channels)[span]
                    for pixel, weight in taps:
                        place = pixels + pixel * sizes.channels
                        place[span] = fma(grad, weight, place[span])


def roi_align(
    plan: Plan, images: Buffer, regions: Buffer, bins: Buffer, scale: float, ratio: int, aligned: bool
) -> None:
    """Plan each bin's mean of bilinear samples. The work is done with channels innermost."""
    sizes = _Sizes(*images.shape, *bins.shape[2:])
    totals = plan.temporary(bins.element, bins.permute(0, 2, 3, 1).shape)
    copy(plan, 0, totals)
    pixels = contiguous(plan, images.permute(0, 2, 3, 1))
    call = _align(pixels, contiguous(plan, regions), totals, sizes, scale, ratio, aligned=aligned)
    plan.launch(call, tasks=bins.shape[0], cost=2 * math.prod(bins.shape[1:]), error=_bad_region)
    copy(plan, totals.permute(0, 3, 1, 2), bins)


def roi_align_transposed(
    plan: Plan, bins: Buffer, regions: Buffer, images: Buffer, scale: float, ratio: int, aligned: bool
) -> None:
    """Plan the gradient of `roi_align`: each bin is added to the pixels that it read."""
    sizes = _Sizes(*images.shape, *bins.shape[2:])
    totals = plan.temporary(images.element, images.permute(0, 2, 3, 1).shape)
    copy(plan, 0, totals)
    if bins.numel:
        grads = contiguous(plan, bins.permute(0, 2, 3, 1))
        call = _spread(totals, contiguous(plan, regions), grads, sizes, scale, ratio, bins.shape[0], aligned=aligned)
        count = -(-bins.shape[1] // _CHANNELS_PER_TASK)
        plan.launch(call, tasks=count, cost=4 * bins.numel / count, error=_bad_region)
    copy(plan, totals.permute(0, 3, 1, 2), images)


def _bin_range(ends: Pointer, scale: Value, bin: Value, bins: Value, size: Value) -> tuple[Value, Value]:
    """The pixels of a bin along one axis, after the region's ends are rounded to whole pixels."""
    start, end = (trunc(at + copysign(at.like(0.5), at)).to(I64) for at in (ends[0] * scale, ends[2] * scale))
    length = maximum(end - start + 1, 1).to(scale.element) / bins.to(scale.element)
    first = floor(bin.to(scale.element) * length).to(I64) + start
    stop = ceil((bin + 1).to(scale.element) * length).to(I64) + start
    return minimum(maximum(first, 0), size), minimum(maximum(stop, 0), size)


@kernel
def _find_maxima(images: Pointer, regions: Pointer, winners: Pointer, sizes: _Sizes, scale: Value) -> None:
    scale = scale.to(regions.element)
    for task in tasks():
        region, channel = split_index(task, sizes.channels)
        plane = _image_of(regions, region, sizes) * sizes.channels + channel
        for row in loop(sizes.rows):
            ys = _bin_range(regions + (region * 5 + 2), scale, row, sizes.rows, sizes.height)
            for column in loop(sizes.columns):
                xs = _bin_range(regions + (region * 5 + 1), scale, column, sizes.columns, sizes.width)
                best, winner = Variable(scale.like(-math.inf)), Variable(-1)
                for y in loop(*ys):
                    for x in loop(*xs):
                        at = (plane * sizes.height + y) * sizes.width + x
                        wins = (images[at] > best.value) | (winner.value < 0)
                        best.value = select(wins, images[at], best.value)
                        winner.value = select(wins, at, winner.value)
                winners[(task * sizes.rows + row) * sizes.columns + column] = winner.value


def roi_maxima(plan: Plan, images: Buffer, regions: Buffer, winners: Buffer, scale: float) -> None:
    """Plan where in the flattened images each bin's first maximum lies, or -1 for a bin without pixels."""
    sizes = _Sizes(*images.shape, *winners.shape[2:])
    call = _find_maxima(contiguous(plan, images), contiguous(plan, regions), winners, sizes, scale)
    plan.launch(call, tasks=math.prod(winners.shape[:2]), cost=40 * math.prod(winners.shape[2:]), error=_bad_region)
