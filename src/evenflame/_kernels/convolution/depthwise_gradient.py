"""The weight gradient of a depthwise convolution: the implicit GEMM's arithmetic, without whole padded copies.

A task takes a vector of channels, and brings one image at a time into its scratch as [pixel, channel].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import (
    Buffer,
    Fixed,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    first_lanes,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    round_up,
    scratch,
    select,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._kernels.convolution.layout import flattened, moved
from evenflame._kernels.convolution.parts import grid
from evenflame._kernels.convolution.window import Sweep, overhang
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.microkernel import ordered_blocks, sum_levels
from evenflame._kernels.transpose import load_columns

_TAPS_AT_ONCE = 9
_MOST_PIXELS = 1 << 15


class _Images(NamedTuple):
    data: Any
    image_stride: Any
    stride: Any
    """Between channels if the images are planar, and between pixels if not."""
    pixels: Any
    is_planar: Any

    @staticmethod
    def of(plan: Plan, images: Buffer) -> _Images:
        flat = flattened(images, 2, images.ndim)
        if flat and flat.strides[2] == 1 and flat.shape[2] >= plan.target.lanes(flat.element):
            return _Images(flat, flat.strides[0], flat.strides[1], flat.shape[2], Fixed(True))
        if not flat or flat.strides[1] != 1:
            flat = moved(
                contiguous(plan, moved(images, 1, -1)).reshape(
                    images.shape[0], math.prod(images.shape[2:]), images.shape[1]
                ),
                -1,
                1,
            )
        return _Images(flat, flat.strides[0], flat.strides[2], flat.shape[2], Fixed(False))

    def bring(self, image: Value, channel: Value, channels: Value, out: Pointer, places: Pointer | None) -> None:
        """Copy a vector of channels of each pixel to `out`, in order or at `places`."""
        lanes, start = target().lanes(out.element), self.data + image * self.image_stride

        def put(pixel: Value, values: Value) -> None:
            out[Span((pixel if places is None else places[pixel]) * lanes, lanes)] = values

        if not self.is_planar:
            span = Span(channel, lanes, first_lanes(channels - channel, lanes))
            for pixel in loop(self.pixels):
                put(pixel, (start + pixel * self.stride)[span])
            return
        planes = [start + minimum(channel + lane, channels - 1) * self.stride for lane in range(lanes)]
        for upcoming in loop(0, self.pixels, lanes):
            first = minimum(upcoming, self.pixels - lanes)
            for n, values in enumerate(load_columns([plane + first for plane in planes], lanes)):
                put(first + n, values)


class _Frame(NamedTuple):
    """An image with its padding, and offsets in it."""

    pixels: Any
    places: Any
    """Of each of the image's pixels."""
    corners: Any
    """Of each output's first tap."""
    shifts: Any
    """From there to each tap."""
    taps: Any


@kernel
def _depthwise_gradient(x: _Images, grad: _Images, out: Pointer, frame: _Frame, channels: Value, length: Value) -> None:
    lanes = target().lanes(out.element)
    vector, size, framed = Span(0, lanes), frame.taps * lanes, scratch(out.element)
    factors = framed + frame.pixels * lanes
    chains = factors + grad.pixels * lanes
    sums = chains + size
    for at in loop(0, frame.pixels * lanes, lanes):
        framed[vector + at] = 0
    for task in tasks():
        for block in ordered_blocks(length, sums, size):
            for at in loop(0, size, lanes):
                chains[vector + at] = 0
            for image in loop(
                split_index(block.start, grad.pixels)[0], split_index(block.stop - 1, grad.pixels)[0] + 1
            ):
                origin = image * grad.pixels
                with when(origin >= block.start):
                    x.bring(image, task * lanes, channels, framed, frame.places)
                    grad.bring(image, task * lanes, channels, factors, None)
                pixels = maximum(block.start - origin, 0), minimum(block.stop - origin, grad.pixels)
                _continue_chains(chains, framed, factors, frame, pixels)
            for at in loop(0, size, lanes):
                sums[vector + at] = select(block.opens_group, 0, sums[vector + at]) + chains[vector + at]
        for tap in loop(frame.taps):
            out[vector + (tap * ((channels + (lanes - 1)) & -lanes) + task * lanes)] = sums[vector + tap * lanes]


def _continue_chains(
    chains: Pointer, framed: Pointer, factors: Pointer, frame: _Frame, pixels: tuple[Value, Value]
) -> None:
    lanes = target().lanes(chains.element)
    for first in loop(0, frame.taps, _TAPS_AT_ONCE):
        homes = [Span((first + n) * lanes, lanes) for n in range(_TAPS_AT_ONCE)]
        totals = [Variable(chains[home]) for home in homes]
        starts = [framed + frame.shifts[first + n] * lanes for n in range(_TAPS_AT_ONCE)]
        for pixel in loop(*pixels):
            factor, corner = factors[Span(pixel * lanes, lanes)], Span(frame.corners[pixel] * lanes, lanes)
            for total, start in zip(totals, starts, strict=True):
                total.value = fma(start[corner], factor, total.value)
        for total, home in zip(totals, homes, strict=True):
            chains[home] = total.value


def _framed_sizes(x: Buffer, axes: Sequence[Sequence[Sweep]]) -> list[int]:
    return [size + sum(overhang(sweeps, size)) for sweeps, size in zip(axes, x.shape[2:], strict=True)]


def fits_scratch(x: Buffer, axes: Sequence[Sequence[Sweep]]) -> bool:
    return math.prod(_framed_sizes(x, axes)) <= _MOST_PIXELS


def depthwise_gradient(plan: Plan, x: Buffer, grad: Buffer, out: Buffer, axes: Sequence[Sequence[Sweep]]) -> None:
    (images, channels, *sizes), lanes, framed = x.shape, plan.target.lanes(x.element), _framed_sizes(x, axes)
    strides, befores = (
        contiguous_strides(framed),
        [overhang(sweeps, size)[0] for sweeps, size in zip(axes, sizes, strict=True)],
    )
    sweeps = [sweep.shifted(before) for (sweep,), before in zip(axes, befores, strict=True)]
    places = grid((range(before, before + size) for before, size in zip(befores, sizes, strict=True)), strides)
    corners = grid((range(0, len(sweep.outputs) * sweep.step, sweep.step) for sweep in sweeps), strides)
    shifts = grid((list(sweep.shifts.values()) for sweep in sweeps), strides)
    taps, length = round_up(len(shifts), _TAPS_AT_ONCE), images * len(corners)
    frame = _Frame(
        math.prod(framed), plan.table(places), plan.table(corners), plan.table(np.resize(shifts, taps)), taps
    )
    totals = plan.temporary(x.element.computed, (taps, round_up(channels, lanes)))
    plan.launch(
        _depthwise_gradient(_Images.of(plan, x), _Images.of(plan, grad), totals, frame, channels, length),
        tasks=-(-channels // lanes),
        cost=length * (16 + taps),
        scratch=(frame.pixels + len(corners) + (1 + sum_levels(length)) * taps) * plan.target.vector_bytes,
    )
    by_tap = [stride * totals.strides[0] for stride in contiguous_strides(out.shape[2:])]
    copy(plan, totals.strided(out.shape, (1, 0, *by_tap)), out)
