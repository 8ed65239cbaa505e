"""Convolutions with one filter for each channel: the implicit GEMM's arithmetic, with fewer loads.

Channels-first tensors are turned in a thread's scratch, a vector of channels and a band of lines at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.buffers import contiguous_strides, is_contiguous
from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    kernel,
    loop,
    minimum,
    scratch,
    spans,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._codegen.symbolic import is_symbolic
from evenflame._kernels.convolution.layout import channels_last, destination, groups_last, moved, right_operand
from evenflame._kernels.convolution.strips import STRIP, Lines, Reads, computed_line_table, line_table, strip_reads
from evenflame._kernels.convolution.window import Sweep
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, merged_dims
from evenflame._kernels.microkernel import BLOCK
from evenflame._kernels.transpose import load_columns

_WIDEST_REACH = 24  # Each pattern of reads is a kernel of its own, and wide ones share few loads.
_SEGMENT = 16 * STRIP
_PIXELS_PER_BAND = 2048
_FEWEST_LINES_PER_BAND = 8
_WIDEST_TURNED_LINE = 1 << 16


class _Source(NamedTuple):
    data: Any
    image_stride: Any
    inner_stride: Any
    """Between columns when channels are last, and between channels when they are first."""
    channels: Any


class _Bands(NamedTuple):
    total: Any
    height: Any
    sources: Any
    """For each band of lines, the first source pixel that it reads and the one after the last."""
    input_pixels: Any
    """The most source pixels that a band puts in scratch."""


@kernel
def _depthwise_channels_last(
    x: _Source, weights: Pointer, out: Destination, lines: Lines, *, reads: Reads | None, ragged: bool
) -> None:
    lanes, segments = target().lanes(weights.element), split_index(lines.width + (_SEGMENT - 1), _SEGMENT)[0]
    for task in tasks():
        out_line, segment = split_index(task, segments)
        image, line = split_index(out_line, lines.total)
        for strip in lines.strips(line, segment * _SEGMENT, minimum((segment + 1) * _SEGMENT, lines.width), reads):
            source, whole_line = x.data + image * x.image_stride, out.at(out_line * lines.width)
            places = [whole_line.at(minimum(strip.start + output, lines.width - 1)) for output in range(STRIP)]
            whole_vectors = (Span(first, lanes) for first in loop(0, x.channels, lanes))
            for span in spans(x.channels, lanes=lanes) if ragged else whole_vectors:
                totals = strip.totals(source, x.inner_stride, span, lines.filters(weights, span.start))
                finished = [(place, place.finish(span, total)) for place, total in zip(places, totals, strict=True)]
                # Backwards, so that what passes the end of the line lands on the last output, and is overwritten.
                for place, value in reversed(finished):
                    place.write(span, value)


@kernel
def _depthwise_channels_first(
    x: _Source, weights: Pointer, out: Destination, lines: Lines, bands: _Bands, *, reads: Reads | None
) -> None:
    lanes = target().lanes(weights.element)
    vector, results = Span(0, lanes), scratch(weights.element) + bands.input_pixels * lanes
    for task in tasks():
        planes, band = split_index(task, bands.total)
        image, panel = split_index(planes, split_index(x.channels + (lanes - 1), lanes)[0])
        channel, top = panel * lanes, band * bands.height
        height = minimum(bands.height, lines.total - top)
        source = _turned(x, image, channel, bands.sources[2 * band], bands.sources[2 * band + 1])
        for line in loop(height):
            for strip in lines.strips(top + line, 0, lines.width, reads):
                # What passes the end of a line is overwritten by the next.
                for output, total in enumerate(strip.totals(source, lanes, vector, lines.filters(weights, channel))):
                    results[vector + (line * lines.width + strip.start + output) * lanes] = total
        place = out.at(image, channel, top * lines.width)
        for span in spans(height * lines.width, lanes=lanes):
            for n, total in enumerate(load_columns([results + (span.start + i) * lanes for i in range(lanes)], lanes)):
                with when(channel + n < x.channels):
                    place.at(0, n).store(span, total)


def _turned(x: _Source, image: Value, channel: Value, first: Value, stop: Value) -> Pointer:
    """Copy some pixels of a vector of channels to scratch, as [pixel, channel], and return where pixel 0 would be."""
    lanes = target().lanes(x.data.element)
    turned = scratch(x.data.element.computed) + -first * lanes
    # Past the last channel, lanes repeat it.
    offsets = (image * x.image_stride + minimum(channel + n, x.channels - 1) * x.inner_stride for n in range(lanes))
    planes = [x.data + offset for offset in offsets]
    for upcoming in loop(first, stop, lanes):
        pixel = minimum(upcoming, stop - lanes)
        for n, values in enumerate(load_columns([plane + pixel for plane in planes], lanes)):
            turned[Span((pixel + n) * lanes, lanes)] = values
    return turned


def suits_depthwise(weight: Buffer, axes: Sequence[Sequence[Sweep]]) -> bool:
    """`weight` is [*tap, in, group, out]."""
    *taps, in_channels, _, out_channels = weight.shape
    if (in_channels, out_channels) != (1, 1) or math.prod(taps) > BLOCK or STRIP % axes[-1][0].outputs.step:
        return False
    return _pattern(axes[-1]) is not None or (len(axes[-1]) == 1 and len(axes[-1][0].shifts) == taps[-1])


def _pattern(sweeps: Sequence[Sweep]) -> tuple[int, Reads] | None:
    first, reads = strip_reads(sweeps)
    return (first, reads) if reads and max(reads)[0] < _WIDEST_REACH else None


def depthwise(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue) -> None:
    lanes, (images, channels, *sizes) = plan.target.lanes(x.element), x.shape
    weights = right_operand(plan, moved(weight, -2, -1), lanes, is_constant=True)
    dims = _planar_dims(x, epilogue.buffers(out), lanes)
    source = x if dims else channels_last(plan, x)

    *outer_taps, taps = weight.shape[:-3]
    line_strides = contiguous_strides([*sizes, lanes])[:-2] if dims else source.strides[1:-2]
    is_plain_image = len(axes) == 2 and len(axes[0]) == 1 and axes[0][0].outputs.step == 1
    if is_plain_image and not dims and any(map(is_symbolic, sizes)):
        table = computed_line_table(plan, axes[0][0], sizes[0], line_strides[0])
    else:
        table = plan.table(offsets := line_table(axes[:-1], outer_taps, sizes[:-1], line_strides))
    sweep = axes[-1][0]
    first_column, reads = _pattern(axes[-1]) or (sweep.shifts[0], None)
    advance = STRIP // sweep.outputs.step * sweep.step
    lines = Lines(
        table.shape[0],
        out.shape[-1],
        sizes[-1],
        table,
        table.shape[1],
        taps,
        first_column,
        advance,
        sweep.tap_distance,
    )
    panels = -(-channels // lanes)
    cycles = images * panels * lines.total * lines.width * (4 + lines.tap_lines * taps / 2)

    if dims:
        bands, place = _bands(plan, offsets, lines, lanes), Destination.of(out, epilogue, dims)
        call = _depthwise_channels_first(
            _Source(x, x.strides[0], x.strides[1], channels), weights, place, lines, bands, reads=reads
        )
        count, pixels = images * panels * bands.total, bands.input_pixels + bands.height * lines.width + STRIP + lanes
        plan.launch(call, tasks=count, cost=cycles / count, scratch=pixels * plan.target.vector_bytes)
        return
    with destination(plan, out, epilogue, lambda buffer: groups_last(buffer, 1, 1)) as place:
        operand = _Source(source, source.strides[0], source.strides[-2], channels)
        call = _depthwise_channels_last(operand, weights, place, lines, reads=reads, ragged=channels % lanes > 0)
        count = images * lines.total * -(-lines.width // _SEGMENT)
        plan.launch(call, tasks=count, cost=cycles / count)


def _planar_dims(x: Buffer, outputs: Sequence[Buffer], lanes: int) -> list[Dim] | None:
    """The outputs' dims as [image, channel, pixel], if they and `x` suit the channels-first kernel."""
    sizes, pixels = x.shape[2:], merged_dims(outputs, range(2, x.ndim))
    if len(sizes) > 2 or math.prod(sizes) < lanes or sizes[-1] > _WIDEST_TURNED_LINE:
        return None
    if not is_contiguous(sizes, x.strides[2:]) or len(pixels) != 1 or pixels[0].strides[0] != 1:
        return None
    return [*(Dim(outputs[0].shape[dim], tuple(out.strides[dim] for out in outputs)) for dim in (0, 1)), *pixels]


def _bands(plan: Plan, table: np.ndarray, lines: Lines, lanes: int) -> _Bands:
    tallest = max(_PIXELS_PER_BAND // max(lines.width, lines.source_width), _FEWEST_LINES_PER_BAND)
    height = -(-lines.total // -(-lines.total // tallest))
    sources = []
    for top in range(0, lines.total, height):
        offsets = table[top : top + height]
        starts = offsets[offsets >= 0] // lanes
        stop = max(starts.max(initial=0) + lines.source_width, lanes)
        sources.append((starts.min(initial=stop - lanes), stop))
    return _Bands(len(sources), height, plan.table(sources), max(stop - first for first, stop in sources))
