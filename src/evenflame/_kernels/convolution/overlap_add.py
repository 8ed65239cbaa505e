"""A transposed convolution in one dimension with a long stride and few output channels, such as an inverse STFT.

Output `frame * stride + phase` receives from the taps `phase`, `phase + stride` and so on, so this is a GEMM whose rows
are phases and whose vectors run across frames. Terms keep their numbers, by tap and then by channel, so each row's
blocks end at other channels than its neighbours' do. The loop over channels stops wherever one of them ends.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    branches,
    first_lanes,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    select,
    split_index,
    subroutine,
    target,
    tasks,
    when,
)
from evenflame._kernels.convolution.layout import right_operand
from evenflame._kernels.convolution.window import Window
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.matrices import Matrix, with_dense_rows
from evenflame._kernels.microkernel import BLOCK, GROUP, Tile, TileShape, sum_levels, tile_shape

_FEWEST_PHASES = 16
_MOST_OUT_CHANNELS = 4
_FEWEST_IN_CHANNELS = 16
_MOST_OVERLAPS = 32
_PANELS_PER_TASK = 16


def suits_overlap_add(weight: Buffer, window: Window) -> bool:
    if weight.ndim != 3 or window.groups != 1 or window.dilation != (1,):
        return False
    (in_channels, out_channels, taps), (stride,) = weight.shape, window.stride
    is_long = _FEWEST_PHASES <= stride <= taps <= _MOST_OVERLAPS * stride
    return is_long and in_channels >= _FEWEST_IN_CHANNELS and out_channels <= _MOST_OUT_CHANNELS


class _Sizes(NamedTuple):
    in_channels: Any
    out_channels: Any
    in_length: Any
    out_length: Any
    stride: Any
    padding: Any
    first_phase: Any
    phases: Any
    overlaps: Any
    """How many taps each of these phases has."""
    first_frame: Any
    tiles: Any
    chunks: Any
    levels: Any


@subroutine
def _carry(sums: Pointer, group: Value, next_group: Value, *, width: int) -> None:
    """Join the group in `sums[:width]` to the tree that follows it, and leave zeros for a later group.

    Level n holds a subtree of 2**n groups. The groups in between have no terms, so they add nothing.
    """
    span, level, distance = Span(0, width), Variable(width), Variable(group ^ next_group)
    with when(distance.value != 0):
        total = Variable(sums[span])
        with repeat_while(lambda: distance.value > 1):
            total.value = sums[span + level.value] + total.value
            sums[span + level.value] = 0
            level.value += width
            distance.value >>= 1
        sums[span + level.value], sums[span] = total.value, 0


def _multiply(
    tile: Tile, frames: Pointer, weights: Pointer, channels: tuple[Value, Value], first: Value, length: Value
) -> None:
    """`frames` starts at frame `first`. Those outside the input are skipped, since a weight may be infinite."""
    shape, pitch = tile.shape, tile.shape.columns + _MOST_OVERLAPS
    starts = range(0, shape.columns, shape.lanes)
    masks = [first_lanes(length - first - at, shape.lanes) & ~first_lanes(-first - at, shape.lanes) for at in starts]
    for is_inside in branches((first >= 0) & (first + shape.columns <= length)):
        for channel in loop(*channels):
            vectors = [frames[Span(channel * pitch + at, shape.lanes)] for at in starts]
            for row, chains in enumerate(tile.chains):
                weight = weights[channel * shape.rows + row]
                for chain, vector, mask in zip(chains, vectors, masks, strict=True):
                    new = fma(weight, vector, chain.value)
                    chain.value = new if is_inside else select(mask, new, chain.value)


@subroutine
def _sum_tile(
    frames: Pointer, panel: Pointer, sums: Pointer, phase: Value, first: Value, sizes: _Sizes, *, shape: TileShape
) -> None:
    """Row r of the tile gets its totals at `sums + r * levels * columns`."""
    channels, room = sizes.in_channels, sizes.levels * shape.columns
    for start in loop(0, shape.rows * room, shape.lanes):
        sums[Span(start, shape.lanes)] = 0
    tile = Tile(shape)
    for overlap in loop(sizes.overlaps):
        origins = [(overlap * sizes.stride + phase + row) * channels for row in range(shape.rows)]
        done = Variable(0)
        with repeat_while(lambda: done.value < channels):  # noqa: B023
            start, stop = done.value, channels
            for origin in origins:
                stop = minimum(((origin + start) | (BLOCK - 1)) + 1 - origin, stop)
            operands = frames + (_MOST_OVERLAPS - overlap), panel + overlap * channels * shape.rows
            _multiply(tile, *operands, (start, stop), first - overlap, sizes.in_length)
            for row, (origin, chains) in enumerate(zip(origins, tile.chains, strict=True)):
                last = origin + stop - 1
                following = select(stop < channels, last + 1, origin + sizes.stride * channels)
                is_final = (stop == channels) & (overlap == sizes.overlaps - 1)
                with when(is_final | ((last ^ following) >= BLOCK)):
                    for at, chain in enumerate(chains):
                        sums[Span(row * room + at * shape.lanes, shape.lanes)] += chain.value
                        chain.value = 0
                    # A group beyond all the others leaves the whole sum in the top level.
                    next_group = select(is_final, last.like(1) << (sizes.levels - 2), following // GROUP)
                    _carry(sums + row * room, last // GROUP, next_group, width=shape.columns)
            done.value = stop


@kernel
def _overlap_add(
    x: Matrix, image_stride: Value, panels: Pointer, out: Destination, sizes: _Sizes, *, shape: TileShape
) -> None:
    """A task copies the input of one tile of frames, and takes some panels of phases."""
    pitch, lanes = shape.columns + _MOST_OVERLAPS, target().lanes(shape.element)
    frames, panel_count = scratch(shape.element), split_index(sizes.phases + (shape.rows - 1), shape.rows)[0]
    sums, panel_size = frames + sizes.in_channels * pitch, sizes.overlaps * sizes.in_channels * shape.rows
    for task in tasks():
        rest, chunk = split_index(task, sizes.chunks)
        image, tile = split_index(rest, sizes.tiles)
        first = sizes.first_frame + tile * shape.columns
        for channel in loop(sizes.in_channels):
            for at in loop(0, pitch, lanes):
                start = first - _MOST_OVERLAPS + at
                is_inside = first_lanes(sizes.in_length - start, lanes) & ~first_lanes(-start, lanes)
                row = x.moved(image * image_stride).at(channel).data
                frames[Span(channel * pitch + at, lanes)] = row[Span(start, lanes, is_inside)]
        stop = minimum((chunk + 1) * _PANELS_PER_TASK, sizes.out_channels * panel_count)
        for number in loop(chunk * _PANELS_PER_TASK, stop):
            channel, position = split_index(number, panel_count)
            phase = sizes.first_phase + position * shape.rows
            _sum_tile(frames, panels + number * panel_size, sums, phase, first, sizes, shape=shape)
            for frame in loop(shape.columns):
                origin = (first + frame) * sizes.stride + phase - sizes.padding
                count = minimum(minimum(sizes.phases - position * shape.rows, shape.rows), sizes.out_length - origin)
                for row in loop(maximum(-origin, 0), count):
                    total = sums[((row + 1) * sizes.levels - 1) * shape.columns + frame]
                    out.at(image, channel).store(Span(origin + row, 1), total)


def overlap_add(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue) -> None:
    """`weight` is [in, out, tap]."""
    (in_channels, out_channels, taps), (stride,), (padding,) = weight.shape, window.stride, window.padding
    shape, x = tile_shape(plan.target, x.element), with_dense_rows(plan, x)
    first_frame = padding // stride
    tiles = -(-((out.shape[-1] - 1 + padding) // stride + 1 - first_frame) // shape.columns)
    levels = 1 + sum_levels((taps + stride + shape.rows) * in_channels)
    whole, rest = divmod(taps, stride)
    for first_phase, phases, overlaps in (0, rest, whole + 1), (rest, stride - rest, whole):
        if not phases:
            continue
        of_in, of_out, of_tap = weight.strides
        by_tap = weight.strided(
            (overlaps, in_channels, out_channels, phases),
            (stride * of_tap, of_in, of_out, of_tap),
            first_phase * of_tap,
        )
        panels = right_operand(plan, by_tap, shape.rows, is_constant=True)
        panel_count = out_channels * panels.shape[1]
        chunks = -(-panel_count // _PANELS_PER_TASK)
        lengths = in_channels, out_channels, x.shape[-1], out.shape[-1], stride, padding
        sizes = _Sizes(*lengths, first_phase, phases, overlaps, first_frame, tiles, chunks, levels)
        room = in_channels * (shape.columns + _MOST_OVERLAPS) + shape.rows * levels * shape.columns
        plan.launch(
            _overlap_add(Matrix.of(x), x.strides[0], panels, Destination.of(out, epilogue), sizes, shape=shape),
            tasks=x.shape[0] * tiles * chunks,
            cost=panel_count / chunks * shape.rows * shape.vectors * (50 + overlaps * in_channels / 2),
            scratch=room * shape.element.size,
        )
