"""`grid_sample` in one pass. It repeats the arithmetic of the operators in `_ops/warping.py`, bit for bit.

A vector of places finds its neighbours and their weights once, and then gathers them from each channel.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    first_lanes,
    floor,
    kernel,
    loop,
    minimum,
    round_even,
    select,
    shuffle,
    split_index,
    target,
    tasks,
    unchecked_integer,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.functions import fmod

CUBIC_SLOPE = -0.75
MOST_PIXELS = 1 << 24
"""Positions in an image must be exact in float32."""

_PLACES_PER_TASK = 256


def cubic_weights(fraction: Any) -> list[Any]:
    """Of tensors, or of values in a kernel."""

    def near(distance: Any) -> Any:
        return ((CUBIC_SLOPE + 2) * distance - (CUBIC_SLOPE + 3)) * distance * distance + 1

    rest = 1 - fraction
    both = CUBIC_SLOPE * fraction * rest
    return [both * rest, near(fraction), near(rest), both * fraction]


class Method(NamedTuple):
    mode: str
    padding_mode: str
    align_corners: bool


class _Tap(NamedTuple):
    position: Value
    inside: Value
    weight: Value


def _brought_inside(places: Value, size: Value, method: Method) -> Value:
    if method.padding_mode == "zeros":
        return places
    edge, span = (0, size - 1) if method.align_corners else (-0.5, size)
    if method.padding_mode == "reflection":
        phase = fmod(abs(places - edge), (2 * span).splat(places.lanes))
        places = select(span == 0, places, select(phase < span, phase, 2 * span - phase) + edge)
    return select(places >= size - 1, size - 1, select(places > 0, places, 0))


def _taps(coordinates: Value, length: Value, method: Method) -> list[_Tap]:
    size = length.to(coordinates.element)

    def tap(place: Value, weight: Value) -> _Tap:
        inside = (place >= 0) & (place < size)
        return _Tap(unchecked_integer(select(inside, place, 0), I32), inside, weight)

    places = (coordinates + 1) * ((size - 1) / 2) if method.align_corners else (coordinates + 1) * (size / 2) - 0.5
    if method.mode == "bicubic":
        below = floor(places)
        weights = enumerate(cubic_weights(places - below), -1)
        return [tap(_brought_inside(below + offset, size, method), weight) for offset, weight in weights]
    places = _brought_inside(places, size, method)
    if method.mode == "nearest":
        return [tap(round_even(places), places.like(1))]
    below = floor(places)
    return [tap(below, below + 1 - places), tap(below + 1, places - below)]


def _coordinates(grid: Pointer, span: Span, count: Value, rank: int) -> list[Value]:
    """From the first dimension of the image to the last, which is the reverse of the grid's order."""
    lanes = 4 * span.lanes if rank > 2 else 2 * span.lanes
    mixed = grid[Span(span.start * rank, lanes, first_lanes(minimum(count, span.lanes) * rank, lanes))]
    return [shuffle(mixed, mixed, range(dim, rank * span.lanes, rank)) for dim in reversed(range(rank))]


@kernel
def _grid_sample(
    x: Pointer, grid: Pointer, out: Pointer, space: Sequence[Value], sizes: Sequence[Value], *, method: Method
) -> None:
    channels, places, bands = sizes
    lanes, area = target().lanes(x.element), functools.reduce(Value.__mul__, space)
    for task in tasks():
        image, band = split_index(task, bands)
        stop = minimum((band + 1) * _PLACES_PER_TASK, places)
        for first in loop(band * _PLACES_PER_TASK, stop, lanes):
            span = Span(first, lanes, first_lanes(stop - first, lanes))
            coordinates = _coordinates(grid + image * places * len(space), span, stop - first, len(space))
            corners = []
            for corner in itertools.product(*(_taps(*pair, method) for pair in zip(coordinates, space, strict=True))):
                position, inside, weight = corner[0]
                for size, tap in zip(space[1:], corner[1:], strict=True):
                    position, inside = position * size.to(I32) + tap.position, inside & tap.inside
                    weight = weight * tap.weight
                corners.append(_Tap(position, inside, weight))
            for plane in loop(image * channels, (image + 1) * channels):
                terms = [(x + plane * area).gather(tap.position, tap.inside) * tap.weight for tap in corners]
                (out + plane * places)[span] = functools.reduce(Value.__add__, terms)


def grid_sample(plan: Plan, x: Buffer, grid: Buffer, out: Buffer, method: Method) -> None:
    """`out` is contiguous."""
    (images, channels, *space), places = x.shape, math.prod(out.shape[2:])
    bands = -(-places // _PLACES_PER_TASK)
    plan.launch(
        _grid_sample(contiguous(plan, x), contiguous(plan, grid), out, space, (channels, places, bands), method=method),
        tasks=images * bands,
        cost=places / bands * (5 + 8 * channels),
    )
