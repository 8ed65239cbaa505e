"""Convolutions with vectors across pixels, for channels-first tensors and for few output channels.

A task takes one tile of output pixels, and multiplies every filter by what those read, a block of terms at a time.
Many filters share a panel of that in scratch, and few read it where it lies. The arithmetic is the implicit GEMM's.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    BOOL,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    any_lane,
    branches,
    cases,
    constant,
    first_lanes,
    is_nan,
    kernel,
    loop,
    minimum,
    round_up,
    scratch,
    select,
    spans,
    split_index,
    tasks,
    when,
)
from evenflame._kernels.convolution.layout import moved
from evenflame._kernels.convolution.pixel_reads import Panel, Reader, Source, multiply_in_place
from evenflame._kernels.convolution.pixel_tiles import Field, PixelTiles, Tiles
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, merged_dims
from evenflame._kernels.microkernel import BLOCK, GROUP, Block, Tile, TileShape, ordered_blocks, sum_levels

MOST_ROWS_IN_PLACE = 4
_MOST_ROWS = 384
_ENOUGH_TASKS = 8


class _Filters(NamedTuple):
    """As [group, row, term]. A task takes one chunk of a group's rows."""

    data: Any
    groups: Any
    rows: Any
    length: Any
    chunk_height: Any
    chunks: Any


def _add_block(
    reader: Reader, panel: Panel | None, filters: _Filters, rows: tuple[Value, Value], sums: Pointer
) -> None:
    (first, stop), shape = rows, reader.shape

    def add(top: Value, height: int, source: Panel | None) -> None:
        tile, start = Tile(shape._replace(rows=height)), filters.data + top * filters.length
        row_offsets = [row * filters.length for row in range(height)]
        if source:
            source.multiply(tile, start, row_offsets)
        else:
            multiply_in_place(reader, tile, [start + offset for offset in row_offsets])
        tile.add_to(sums + top * shape.columns, shape.columns, reader.block.opens_group)

    # A panel's zeros can stand for skipped terms only if the weights are finite.
    checked = panel and (first, select(panel.has_padding.value, stop, first))
    for is_safe in (
        branches(_are_finite(filters.data, filters.length, reader.block, checked, shape.lanes)) if checked else [True]
    ):
        if is_safe:
            for height in cases(stop - first, range(1, shape.rows + 1)):
                add(first, height, panel)
        else:
            for row in loop(first, stop):
                add(row, 1, None)


def _are_finite(filters: Pointer, length: Value, block: Block, rows: tuple[Value, Value], lanes: int) -> Value:
    found = Variable(constant(0, BOOL, lanes))
    for row in loop(*rows):
        for span in spans(block.start, block.stop, lanes=lanes):
            found.value |= is_nan((filters + row * length)[span] * 0)
    return ~any_lane(found.value)


def _store(sums: Pointer, rows: tuple[Value | int, Value], out: Destination, tile: Pointer, shape: TileShape) -> None:
    for n in loop(shape.vectors):
        count, start = tile[Field.count(n)], out.at(0, 0, 0, tile[Field.pixel(n)])
        for is_whole in branches(count == shape.lanes):
            span = Span(0, shape.lanes, None if is_whole else first_lanes(count, shape.lanes))
            for row in loop(*rows):
                (place := start.at(0, 0, row)).store(
                    span, sums[Span(row * shape.columns + n * shape.lanes, shape.lanes)]
                )
                (place.data[0] + (shape.columns + shape.lanes - 1)).prefetch(cache_level=2)


@kernel
def _planar(
    x: Source, filters: _Filters, out: Destination, tiles: Tiles, *, shape: TileShape, step: int, in_place: bool
) -> None:
    sums, length = scratch(shape.element) + BLOCK * shape.columns, filters.length
    for task in tasks():
        rest, position = split_index(task, tiles.total)
        rest, chunk = split_index(rest, filters.chunks)
        image, group = split_index(rest, filters.groups)
        tile, top = tiles.table + position * tiles.stride, chunk * filters.chunk_height
        height, place = minimum(filters.chunk_height, filters.rows - top), out.at(image, group, top)
        source = x._replace(data=x.data + (image * x.image_stride + group * x.channels * x.channel_stride))
        own = filters._replace(data=filters.data + (group * filters.rows + top) * length)
        for block in ordered_blocks(length, sums, height * shape.columns):
            reader = Reader(source, tiles.shifts, tile, block, shape, step)
            panel = None if in_place else Panel(reader)
            for first in loop(0, height, shape.rows):
                rows = first, minimum(first + shape.rows, height)
                _add_block(reader, panel, own, rows, sums)
                with when((block.stop == length) & (length <= GROUP)):
                    _store(sums, rows, place, tile, shape)
        with when(length > GROUP):
            _store(sums, (0, height), place, tile, shape)


def _by_filter(plan: Plan, weight: Buffer) -> Buffer:
    """[*tap, in, group, out] as a dense [group, out, *tap, in]."""
    turned = moved(moved(weight, -1, 0), -1, 0)
    if turned.is_contiguous and turned.element is turned.element.computed:
        return turned
    return plan.derived(turned, "by filter", turned.element.computed, turned.shape, copy)


def planar(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, tiles: PixelTiles, epilogue: Epilogue) -> None:
    """`weight` is [*tap, in, group, out]. The positions of each output buffer must flatten into one dim."""
    (*taps, channels, groups, rows), shape, images = weight.shape, tiles.shape, x.shape[0]
    x, length = x if x.strides[-1] == 1 else contiguous(plan, x), math.prod(taps) * channels
    table, buffers = tiles.tables(plan, taps), epilogue.buffers(out)
    problems = images * groups * table.total
    chunks = max(-(-rows // _MOST_ROWS), min(_ENOUGH_TASKS // problems, rows // (8 * shape.rows)))
    height = round_up(-(-rows // chunks), shape.rows)
    filters = _Filters(_by_filter(plan, weight), groups, rows, length, height, -(-rows // height))

    (pixels,) = merged_dims(buffers, range(2, out.ndim))
    by_image, by_row = (tuple(buffer.strides[dim] for buffer in buffers) for dim in (0, 1))
    by_group, by_lane = tuple(rows * x for x in by_row), tuple(tiles.out_step * x for x in pixels.strides)
    dims = [Dim(images, by_image), Dim(groups, by_group), Dim(rows, by_row), pixels, Dim(shape.lanes, by_lane)]
    source, place = Source(x, x.strides[0], x.strides[1], channels, length), Destination.of(out, epilogue, dims)
    # Each tile of rows reads the source again, which costs least when it is one tap of long lines.
    in_place = rows <= (shape.columns // 2 if length == channels else MOST_ROWS_IN_PLACE)
    plan.launch(
        _planar(
            source,
            filters,
            place,
            table,
            shape=shape,
            step=tiles.step,
            in_place=in_place,
        ),
        tasks=problems * filters.chunks,
        cost=shape.vectors * length * (2 + min(height, rows) / 2),
        scratch=(BLOCK + sum_levels(length) * height) * shape.columns * shape.element.size,
    )
