"""Max and average pooling. A window's taps are taken one at a time, in row-major order."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    constant,
    is_nan,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    spans,
    split_index,
    tasks,
    truncated_quotient,
)
from evenflame._kernels.copy import copy
from evenflame._kernels.elementwise import Access, access_of, map_elements, write
from evenflame._kernels.extremes import position_type
from evenflame._kernels.pooling.sites import Axis, Channels, Columns, Extent, Site, SlidingColumns
from evenflame._kernels.pooling.windows import Ranges, Windows
from evenflame._kernels.reductions import temporary_like

_TAPS_PER_TASK = 1 << 13
_MOST_SCATTERED = 4096

Combine = Callable[[Site], Sequence[Value]]


def _total(site: Site) -> list[Value]:
    total = Variable(constant(0, site.start.element, site.span.lanes))
    for values, _ in site.taps(0):
        total.value += values
    return [total.value]


def _greatest(site: Site) -> list[Value]:
    lowest = site.start.element.lowest
    best = Variable(constant(lowest, site.start.element, site.span.lanes))
    for values, _ in site.taps(lowest):
        best.value = select(is_nan(values), values, maximum(values, best.value))
    return [best.value]


def _greatest_and_position(site: Site) -> list[Value]:
    """The first of equal maxima wins, or the last NaN."""
    lowest, lanes = site.start.element.lowest, site.span.lanes
    best, winner = Variable(constant(lowest, site.start.element, lanes)), Variable(site.first_position().splat(lanes))
    for values, positions in site.taps(lowest):
        wins = (values > best.value) | is_nan(values)
        best.value, winner.value = select(wins, values, best.value), select(wins, positions, winner.value)
    return [best.value, winner.value]


class _Array(NamedTuple):
    data: Any
    strides: Any

    def at(self, *indices: Value) -> Pointer:
        return functools.reduce(operator.add, map(operator.mul, indices, self.strides), self.data)


class _Walk(NamedTuple):
    kind: Literal["channels", "columns", "sliding columns"]
    lanes: int
    stride: int = 0


def _coordinates(ranges: Sequence[tuple[Value | int, Value]]) -> Iterator[list[Value]]:
    if not ranges:
        yield []
        return
    for index in loop(*ranges[0]):
        for inner in _coordinates(ranges[1:]):
            yield [index, *inner]


@kernel
def _pool(
    x: _Array,
    outputs: tuple[_Array, ...],
    axes: tuple[Axis, ...],
    channels: Value,
    band: Value,
    bands: Value,
    *,
    combine: Combine,
    walk: _Walk,
    accesses: tuple[Access, ...],
) -> None:
    """A task is a band of the first axis: in one image if vectors hold channels, or else in one plane."""
    by_channel = walk.kind == "channels"
    shared, vector_dim = (axes, 1) if by_channel else (axes[:-1], -1)
    for task in tasks():
        plane, number = split_index(task, bands)
        origin = (plane, plane.like(0)) if by_channel else split_index(plane, channels)
        rows = number * band, minimum((number + 1) * band, axes[0].output_size)
        for coordinates in _coordinates([rows, *((0, axis.output_size) for axis in shared[1:])]):
            extents = [Extent.of(axis, index) for axis, index in zip(shared, coordinates, strict=True)]
            start, results = x.at(*origin), [out.at(*origin, *coordinates) for out in outputs]
            for span in spans(channels if by_channel else axes[-1].output_size, lanes=walk.lanes):
                values = combine(_site(walk, start, extents, span, axes[-1]))
                for result, out, access, value in zip(results, outputs, accesses, values, strict=True):
                    write(result, span, out.strides[vector_dim], access, value)


def _site(walk: _Walk, start: Pointer, extents: Sequence[Extent], span: Span, last: Axis) -> Site:
    place = start, extents, span, last.firsts.element
    if walk.kind == "channels":
        return Channels(*place)
    return Columns(*place, last) if walk.kind == "columns" else SlidingColumns(*place, last, walk.stride)


def _choose_walk(plan: Plan, x: Buffer, columns: Ranges) -> _Walk:
    lanes, channels = min(16, plan.target.lanes(x.element)), x.shape[1]
    if x.strides[1] == 1 and channels > 1:
        return _Walk("channels", lanes if channels % (2 * lanes) else 2 * lanes)
    if x.strides[-1] == 1 and columns.sliding is not None and columns.sliding.stride <= 2:
        return _Walk("sliding columns", lanes, columns.sliding.stride)
    return _Walk("columns", lanes)


def _has_few_wide_windows(plan: Plan, x: Buffer, columns: Ranges) -> bool:
    """Then vectors of columns would be gathered and mostly empty, and turning the channels innermost pays."""
    lanes = min(16, plan.target.lanes(x.element))
    is_loaded = columns.sliding is not None and columns.sliding.stride <= 2
    return not is_loaded and 2 * len(columns.firsts) <= min(lanes, x.shape[1])


def _axis(plan: Plan, ranges: Ranges, size: int, stride: int, counter: Scalar) -> Axis:
    sliding = ranges.sliding
    longest, padding = (sliding.kernel, sliding.padding) if sliding else (int(ranges.counts.max()), 0)
    firsts, counts = plan.table(ranges.firsts, counter), plan.table(ranges.counts, counter)
    return Axis(firsts, counts, longest, ranges.step, padding, size, stride, len(ranges.firsts))


def _with_one_row(buffer: Buffer) -> Buffer:
    (images, channels, length), (*outer, step) = buffer.shape, buffer.strides
    return buffer.strided((images, channels, 1, length), (*outer, 0, step))


def _channels_last(plan: Plan, like: Buffer) -> Buffer:
    room = plan.temporary(like.element, (like.shape[0], *like.shape[2:], like.shape[1]))
    return room.permute(0, like.ndim - 1, *range(1, like.ndim - 1))


def _launch(plan: Plan, combine: Combine, x: Buffer, outputs: Sequence[Buffer], windows: Sequence[Ranges]) -> None:
    if not outputs[0].numel:
        return
    if x.ndim == 3:
        x, *outputs = map(_with_one_row, (x, *outputs))
        windows = [Ranges(np.array([0]), np.array([1])), *windows]
    if x.strides[1] != 1 and _has_few_wide_windows(plan, x, windows[-1]):
        turned = _channels_last(plan, x)
        copy(plan, x, turned)
        x = turned
    counter = position_type(math.prod(x.shape[2:]))
    axes = [_axis(plan, *fields, counter) for fields in zip(windows, x.shape[2:], x.strides[2:], strict=True)]
    walk, (images, channels, rows, *inner) = _choose_walk(plan, x, windows[-1]), outputs[0].shape
    if walk.kind == "channels" and outputs[0].strides[1] != 1 and outputs[0].numel > _MOST_SCATTERED:
        # One transposition in registers costs far less than scattering each vector of channels.
        turned_outputs = [_channels_last(plan, out) for out in outputs]
        _launch(plan, combine, x, turned_outputs, windows)
        for turned, out in zip(turned_outputs, outputs, strict=True):
            copy(plan, turned, out)
        return
    planes, together = (images, channels) if walk.kind == "channels" else (images * channels, 1)
    taps_per_row = together * math.prod(inner) * math.prod(axis.longest for axis in axes)
    band = min(rows, 1 + _TAPS_PER_TASK // max(taps_per_row, 1))
    bands = -(-rows // band)
    source, *results = (_Array(buffer, buffer.strides) for buffer in (x, *outputs))
    accesses = tuple(access_of(out.strides[1 if walk.kind == "channels" else -1]) for out in outputs)
    call = _pool(source, results, axes, channels, band, bands, combine=combine, walk=walk, accesses=accesses)
    plan.launch(call, tasks=planes * bands, cost=band * (20 + taps_per_row / 2))


def _ranges(windows: Sequence[Windows], x: Buffer) -> list[Ranges]:
    return [rule.ranges(size) for rule, size in zip(windows, x.shape[2:], strict=True)]


def max_pool(plan: Plan, x: Buffer, out: Buffer, indices: Buffer | None, windows: Sequence[Windows]) -> None:
    """`indices`, if given, receives each maximum's row-major position in its plane."""
    if indices is None:
        _launch(plan, _greatest, x, [out], _ranges(windows, x))
    else:
        _launch(plan, _greatest_and_position, x, [out, indices], _ranges(windows, x))


def _divided(total: Value, *divisors: Value) -> Value:
    count = functools.reduce(operator.mul, (divisor.to(total.element) for divisor in divisors))
    return total / count if total.element.is_float else truncated_quotient(total, count)


def _divisors(plan: Plan, x: Buffer, windows: Sequence[Windows], divisor: int | None) -> list[Buffer | float]:
    """Factors that broadcast to the pooled shape, and whose product divides each window's sum."""
    if divisor is not None:
        return [divisor]
    factors: list[Buffer | float] = []
    for dim, rule in enumerate(windows, 2):
        counts = rule.divisors(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim))
        factors.append(plan.table(counts, x.element.computed) if len(np.unique(counts)) != 1 else float(counts.flat[0]))
    return factors


def average_pool(plan: Plan, x: Buffer, out: Buffer, windows: Sequence[Windows], divisor: int | None = None) -> None:
    computed = out.element.computed
    totals = out if out.element is computed else temporary_like(plan, out, computed, out.shape)
    _launch(plan, _total, x, [totals], _ranges(windows, x))
    map_elements(plan, _divided, [out], [totals, *_divisors(plan, x, windows, divisor)], cost=4)


def average_pool_gradient(
    plan: Plan, grad: Buffer, out: Buffer, windows: Sequence[Windows], divisor: int | None = None
) -> None:
    """Each input gets the sum of its shares from the windows that hold it."""
    shares = temporary_like(plan, out, out.element.computed, grad.shape)
    map_elements(plan, _divided, [shares], [grad, *_divisors(plan, out, windows, divisor)], cost=4)
    holders = [ranges.transposed(size) for ranges, size in zip(_ranges(windows, out), out.shape[2:], strict=True)]
    _launch(plan, _total, shares, [out], holders)
