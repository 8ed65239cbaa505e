"""`grid_sample` in one pass, and its bilinear gradients.

They repeat the arithmetic of the operators in `_ops/warping.py`, and of autograd on those, bit for bit.
A vector of places finds its neighbours and their weights once, and then gathers them from each channel.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    I64,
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
    scratch,
    select,
    shuffle,
    spans,
    split_index,
    target,
    tasks,
    unchecked_integer,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.functions import fmod
from evenflame._kernels.lines import SUM
from evenflame._kernels.lines.walks import AcrossLines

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


def _mirror(size: Value, method: Method) -> tuple[float, Value]:
    """Where the first mirror stands, and how far it is from the second."""
    return (0, size - 1) if method.align_corners else (-0.5, size)


def _phase(places: Value, size: Value, method: Method) -> Value:
    edge, span = _mirror(size, method)
    return fmod(abs(places - edge), (2 * span).splat(places.lanes))


def _reflected(places: Value, size: Value, method: Method) -> Value:
    if method.padding_mode != "reflection":
        return places
    (edge, span), phase = _mirror(size, method), _phase(places, size, method)
    return select(span == 0, places, select(phase < span, phase, 2 * span - phase) + edge)


def _brought_inside(places: Value, size: Value, method: Method) -> Value:
    if method.padding_mode == "zeros":
        return places
    places = _reflected(places, size, method)
    return select(places >= size - 1, size - 1, select(places > 0, places, 0))


def _pixels_per_unit(size: Value, method: Method) -> Value:
    return (size - 1) / 2 if method.align_corners else size / 2


def _places(coordinates: Value, size: Value, method: Method) -> Value:
    scaled = (coordinates + 1) * _pixels_per_unit(size, method)
    return scaled if method.align_corners else scaled - 0.5


def _taps(coordinates: Value, length: Value, method: Method) -> list[_Tap]:
    size = length.to(coordinates.element)

    def tap(place: Value, weight: Value) -> _Tap:
        inside = (place >= 0) & (place < size)
        return _Tap(unchecked_integer(select(inside, place, 0), I32), inside, weight)

    places = _places(coordinates, size, method)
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


def _corners(taps: Sequence[Sequence[_Tap]], space: Sequence[Value]) -> list[_Tap]:
    corners = []
    for corner in itertools.product(*taps):
        position, inside, weight = corner[0]
        for size, tap in zip(space[1:], corner[1:], strict=True):
            position, inside = position * size.to(I32) + tap.position, inside & tap.inside
            weight = weight * tap.weight
        corners.append(_Tap(position, inside, weight))
    return corners


def _vectors_of_places(
    grid: Pointer, rank: int, places: Value, bands: Value
) -> Iterator[tuple[Value, Span, list[Value]]]:
    """Loop over the tasks' places, yielding the image, the span and the coordinates."""
    lanes = target().lanes(grid.element)
    for task in tasks():
        image, band = split_index(task, bands)
        stop = minimum((band + 1) * _PLACES_PER_TASK, places)
        for span in spans(band * _PLACES_PER_TASK, stop, lanes=lanes):
            yield image, span, _coordinates(grid + image * places * rank, span, stop - span.start, rank)


@kernel
def _grid_sample(
    x: Pointer, grid: Pointer, out: Pointer, space: Sequence[Value], sizes: Sequence[Value], *, method: Method
) -> None:
    channels, places, bands = sizes
    area = functools.reduce(Value.__mul__, space)
    for image, span, coordinates in _vectors_of_places(grid, len(space), places, bands):
        corners = _corners([_taps(*pair, method) for pair in zip(coordinates, space, strict=True)], space)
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


def _of_taps(taps: Sequence[Sequence[_Tap]], of_corners: Sequence[Value]) -> list[list[Value]]:
    """From the gradients of the corners' weights to those of their factors, added up from the last use to the first."""
    terms: list[list[list[Value]]] = [[[], []] for _ in taps]
    for sides, grad in reversed(list(zip(itertools.product((0, 1), repeat=len(taps)), of_corners, strict=True))):
        factors = [pair[side].weight for pair, side in zip(taps, sides, strict=True)]
        for dim in range(len(taps) - 1, 0, -1):
            terms[dim][sides[dim]].append(grad * functools.reduce(Value.__mul__, factors[:dim]))
            grad = grad * factors[dim]
        terms[0][sides[0]].append(grad)
    return [[functools.reduce(Value.__add__, own) for own in pair] for pair in terms]


def _of_coordinates(grad: Value, coordinates: Value, length: Value, method: Method) -> Value:
    """From the gradient of the places that were brought inside."""
    size = length.to(grad.element)
    places = _places(coordinates, size, method)
    if method.padding_mode != "zeros":
        reflected = _reflected(places, size, method)
        grad = select((reflected > 0) & ~(reflected >= size - 1), grad, 0)
    if method.padding_mode == "reflection":
        edge, span = _mirror(size, method)
        is_rising, offset = _phase(places, size, method) < span, places - edge
        sign = (offset > 0).to(grad.element) - (offset < 0).to(grad.element)
        grad = select(span == 0, grad, (select(is_rising, grad, 0) + -select(is_rising, 0, grad)) * sign)
    return grad * _pixels_per_unit(size, method)


@kernel
def _grid_gradient(
    pointers: Sequence[Pointer], space: Sequence[Value], sizes: Sequence[Value], *, method: Method, is_gray: bool
) -> None:
    (x, grid, grad, out), (channels, places, bands) = pointers, sizes
    area, rank = functools.reduce(Value.__mul__, space), len(space)
    for image, span, coordinates in _vectors_of_places(grid, rank, places, bands):
        taps = [_taps(*pair, method) for pair in zip(coordinates, space, strict=True)]
        corners = _corners(taps, space)

        def terms(channel: Span) -> list[Value]:
            plane = image * channels + channel.start  # noqa: B023
            arriving = (grad + plane * places)[span]  # noqa: B023
            return [arriving * (x + plane * area).gather(tap.position, tap.inside) for tap in corners]  # noqa: B023

        line = AcrossLines(channels, x.element, span)
        of_corners = terms(Span(0, 1)) if is_gray else line.folds(SUM, terms, len(corners))
        for dim, (below, above) in enumerate(_of_taps(taps, of_corners)):
            found = _of_coordinates(above + -below, coordinates[dim], space[dim], method)
            (out + (image * places * rank + rank - 1 - dim)).scatter(span.indices * rank, found, span.mask)


def grid_gradient(plan: Plan, x: Buffer, grid: Buffer, grad: Buffer, out: Buffer, method: Method) -> None:
    """For the bilinear mode. `out` is contiguous."""
    (images, channels, *space), places = x.shape, math.prod(grad.shape[2:])
    bands, pointers = -(-places // _PLACES_PER_TASK), [*(contiguous(plan, y) for y in (x, grid, grad)), out]
    plan.launch(
        _grid_gradient(pointers, space, (channels, places, bands), method=method, is_gray=channels == 1),
        tasks=images * bands,
        cost=places / bands * (15 + 8 * channels),
    )


@kernel
def _list_corners(
    grid: Pointer,
    positions: Pointer,
    weights: Pointer,
    space: Sequence[Value],
    sizes: Sequence[Value],
    *,
    method: Method,
) -> None:
    """A corner that lies outside gets the position after the image's last."""
    (places, bands), area = sizes, functools.reduce(Value.__mul__, space)
    for image, span, coordinates in _vectors_of_places(grid, len(space), places, bands):
        corners = _corners([_taps(*pair, method) for pair in zip(coordinates, space, strict=True)], space)
        for number, tap in enumerate(corners):
            row = (image * len(corners) + number) * places
            (positions + row)[span], (weights + row)[span] = select(tap.inside, tap.position, area.to(I32)), tap.weight


@kernel
def _input_gradient(grad: Pointer, positions: Pointer, weights: Pointer, out: Pointer, sizes: Sequence[Value]) -> None:
    """Each corner's terms are added up apart, in the order of the places, and those sums from the last to the first."""
    channels, places, area, corners = sizes
    sums, lanes = scratch(out.element), target().lanes(out.element)
    for plane in tasks():
        arriving, total = grad + plane * places, out + plane * area
        for span in spans(area + 1, lanes=lanes):
            sums[span] = 0
        for done in loop(corners):
            row = ((split_index(plane, channels)[0] + 1) * corners - 1 - done) * places
            for place in loop(places):
                position = positions[row + place].to(I64)
                sums[position] += arriving[place] * weights[row + place]
            for span in spans(area, lanes=lanes):
                total[span], sums[span] = select(done == 0, sums[span], total[span] + sums[span]), 0


def input_gradient(plan: Plan, grid: Buffer, grad: Buffer, out: Buffer, method: Method) -> None:
    """For the bilinear mode. `out` is contiguous."""
    (images, channels, *space), places = out.shape, math.prod(grad.shape[2:])
    bands, corners, area = -(-places // _PLACES_PER_TASK), 1 << len(space), math.prod(space)
    listed = [plan.temporary(element, (images, corners, places)) for element in (I32, out.element)]
    call = _list_corners(contiguous(plan, grid), *listed, space, (places, bands), method=method)
    plan.launch(call, tasks=images * bands, cost=5 * places / bands)
    plan.launch(
        _input_gradient(contiguous(plan, grad), *listed, out, (channels, places, area, corners)),
        tasks=images * channels,
        cost=corners * (3 * places + area / 4),
        scratch=(area + 1) * out.element.size,
    )
