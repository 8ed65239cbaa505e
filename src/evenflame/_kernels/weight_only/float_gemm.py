"""`x @ matrix.T` for a quantized matrix, without rounding `x`: the bits of an ordinary product with its floats.

Weights become floats as they are needed: in registers for one row of `x`, and a block at a time for more.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from evenflame._codegen.builder import (
    F32,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    cases,
    kernel,
    loop,
    minimum,
    scratch,
    split_index,
    subroutine,
    tasks,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.microkernel import BLOCK, Block, Tile, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.weight_only.layout import PANEL_ROWS, WORD_BYTES, Format, Packed, Panels

_MOST_TASK_ROWS = 192
_BYTES_AHEAD = 1024
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def _weights(words: Value, shift: int, scale: Value, zero: Value | None, format: Format) -> Value:
    """Of the codes at `shift` in each word. They are not moved, but given the exponent at which they count in ones."""
    half, shift = words if shift < 16 else words >> 16, shift % 16
    power = _MANTISSA_BITS - shift
    bits = (half & (format.highest_code << shift)) | ((_EXPONENT_BIAS + power) << _MANTISSA_BITS)
    if zero is None:
        return (bits.bits_as(F32) - float((1 << power) + format.default_zero)) * scale
    return (bits.bits_as(F32) - float(1 << power) - zero) * scale


def _terms(starts: Sequence[Panels], block: Block, lanes: int) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over a block: each term's number, and a vector of its weights from each of `starts`."""
    format = starts[0].format
    for first in loop(block.start, block.stop, format.codes_per_word):
        word, group = split_index(first, format.codes_per_word)[0], split_index(first, format.group_size)[0]
        stored = []
        for start in starts:
            place, span = start.group(group), Span(0, lanes)
            (start.words + (word * PANEL_ROWS + _BYTES_AHEAD // WORD_BYTES)).prefetch()
            zero = place.zeros[span].to(F32) if place.zeros else None
            stored.append((start.words[Span(word * PANEL_ROWS, lanes)], place.scales[span].to(F32), zero))
        for offset, shift in enumerate(format.shifts):
            yield first + offset, [_weights(words, shift, scale, zero, format) for words, scale, zero in stored]


@subroutine
def _microkernel(
    rows: Sequence[Pointer], panel: Pointer, terms: Value, sums: Pointer, opens_group: Value, *, shape: TileShape
) -> None:
    tile = Tile(shape)
    for k in loop(terms):
        tile.multiply_add([row + k for row in rows], panel + k * shape.columns)
    tile.add_to(sums, shape.columns, opens_group)


@kernel
def _dequantizing_gemm(
    x: Pointer, matrix: Panels, out: Destination, out_rows: Odometer, sizes: tuple[Value, ...], *, shape: TileShape
) -> None:
    """A task takes a band of rows of `x`, and one tile's columns."""
    rows, columns, depth, band_rows, bands = sizes
    panel = scratch(F32)
    sums, last_panel = panel + BLOCK * shape.columns, split_index(columns - 1, PANEL_ROWS)[0]
    for task in tasks():
        chunk, band = split_index(task, bands)
        top, first = band * band_rows, chunk * shape.columns
        height = minimum(rows - top, band_rows)
        places = [split_index(first + at * shape.lanes, PANEL_ROWS) for at in range(shape.vectors)]
        starts = [matrix.at(minimum(number, last_panel), offset) for number, offset in places]
        for block in ordered_blocks(depth, sums, band_rows * shape.columns):
            if shape.rows == 1:
                tile = Tile(shape)
                for k, vectors in _terms(starts, block, shape.lanes):
                    tile.multiply_add([x + k], vectors)
                tile.add_to(sums, shape.columns, block.opens_group)
                continue
            for k, vectors in _terms(starts, block, shape.lanes):
                for at, vector in enumerate(vectors):
                    panel[Span((k - block.start) * shape.columns + at * shape.lanes, shape.lanes)] = vector
            for row in loop(0, height, shape.rows):
                # Few heights, since each is code to compile. A spare row repeats the last one.
                for count in cases((minimum(height - row, shape.rows) + 1) & -2, range(2, shape.rows + 1, 2)):
                    lines = [x + (minimum(top + row + at, rows - 1) * depth + block.start) for at in range(count)]
                    place, terms = sums + row * shape.columns, block.stop - block.start
                    _microkernel(lines, panel, terms, place, block.opens_group, shape=shape._replace(rows=count))
        for row in loop(height):
            destination = out.moved(out_rows.offsets(top + row, len(out.data))).at(first)
            destination.store_run(sums + row * shape.columns, minimum(columns - first, shape.columns))


def dequantizing_gemm(plan: Plan, x: Buffer, matrix: Packed, out: Buffer, epilogue: Epilogue) -> None:
    """Plan `out = epilogue(x @ matrix.T)`, for float32 whose rows fill whole words of codes. Any strides will do."""
    rows, columns, depth = math.prod(out.shape[:-1]), out.shape[-1], x.shape[-1]
    shape = tile_shape(plan.target, F32)
    shape = shape._replace(rows=1) if rows == 1 else shape
    bands = -(-rows // _MOST_TASK_ROWS)
    band_rows = -(-rows // (bands * shape.rows)) * shape.rows
    bands = -(-rows // band_rows)
    outputs = epilogue.buffers(out)
    destination = Destination.of(out, epilogue, [Dim(columns, tuple(buffer.strides[-1] for buffer in outputs))])
    out_rows = Odometer.over(plan, merged_dims(outputs, range(out.ndim - 1)))
    sizes = rows, columns, depth, band_rows, bands
    plan.launch(
        _dequantizing_gemm(contiguous(plan, x), Panels.of(plan, matrix), destination, out_rows, sizes, shape=shape),
        tasks=bands * -(-columns // shape.columns),
        cost=100 + depth * shape.vectors * (2 + band_rows / 2),
        scratch=(BLOCK + sum_levels(depth) * band_rows) * shape.columns * F32.size,
    )
