"""GEMM packing: copy a matrix into panels of NR columns, so that the microkernel reads memory in one straight line."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    branches,
    first_lanes,
    kernel,
    loop,
    minimum,
    shuffle,
    spans,
    split_index,
    subroutine,
    sym_min,
    target,
    tasks,
)
from evenflame._kernels.iteration import Dim, Odometer
from evenflame._kernels.matrices import Layout, Matrix, layout_of, without_repeats
from evenflame._kernels.transpose import load_columns

_ROWS_AT_ONCE = 4
_TRANSPOSED_LANES = 8
_ROWS_PER_PACKING_TASK = 32
_PANELS_PER_PACKING_TASK = 16


def rows_of_columns(groups: Sequence[Sequence[Pointer]], rows: Value) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over the rows of a matrix with dense columns, yielding the index and a vector for each group of columns."""
    whole = rows & -_ROWS_AT_ONCE
    for first in loop(0, whole, _ROWS_AT_ONCE):
        loaded = [load_columns([column + first for column in columns], _ROWS_AT_ONCE) for columns in groups]
        for offset, vectors in enumerate(zip(*loaded, strict=True)):
            yield first + offset, list(vectors)
    for row in loop(whole, rows):
        yield row, [vector_of([column[row] for column in columns]) for columns in groups]


def vector_of(scalars: Sequence[Value]) -> Value:
    result = scalars[0].splat(len(scalars))
    for lane, scalar in enumerate(scalars[1:], 1):
        result = result.with_lane(lane, scalar)
    return result


def column_pointers(matrix: Matrix, first: Value | int, lanes: int, columns: Value) -> list[Pointer]:
    """Past the last column these repeat it, so that spare lanes read nothing out of bounds."""
    return [matrix.at(0, minimum(first + lane, columns - 1)).data for lane in range(lanes)]


@subroutine  # Or LLVM works out all the pointers afresh inside the loop.
def _transpose_piece(columns: Sequence[Pointer], rows: Value, out: Pointer, *, width: int) -> None:
    """`width` is either less than a vector or a multiple of one."""
    lanes = min(len(columns), width)
    for row, (line,) in rows_of_columns([columns], rows):
        out[Span(row * width, lanes)] = shuffle(line, line, range(lanes))


@subroutine
def pack_panel(source: Matrix, rows: Value, columns: Value, panel: Pointer, *, width: int, layout: Layout) -> None:
    """Copy `source[:rows, :columns]` into lines of `width`. What follows the last column is arbitrary."""
    lanes = target().lanes(panel.element)
    pieces = [Span(first, min(lanes, width - first)) for first in range(0, width, lanes)]
    if layout == "by_column":
        for first in loop(0, minimum(columns, width), lanes):
            _transpose_piece(column_pointers(source, first, lanes, columns), rows, panel + first, width=width)
    elif layout == "by_row":
        for is_whole in branches(columns >= width):
            masks = [None if is_whole else first_lanes(columns - piece.start, piece.lanes) for piece in pieces]
            for row in loop(rows):
                for piece, mask in zip(pieces, masks, strict=True):
                    panel[piece + row * width] = source.at(row).data[Span(piece.start, piece.lanes, mask)]
    else:
        for row in loop(rows):
            for column in loop(width):
                panel[row * width + column] = source.at(row, minimum(column, columns - 1)).data[0]


@subroutine
def pack_whole_panels(source: Matrix, rows: Value, columns: Value, panels: Pointer, *, width: int) -> None:
    """Copy a matrix with dense rows into panels that follow one another. `columns` is a multiple of `width`.

    It reads along the rows. Down one panel, rows that lie a power of two apart all fall in the same set of the cache,
    and only a few of them can be loaded at a time.
    """
    lanes = target().lanes(panels.element)
    for row in loop(rows):
        line, out = source.at(row).data, panels + row * width
        for first in loop(0, columns, width):
            for lane in range(0, width, lanes):
                out[Span(first * rows + lane, lanes)] = line[Span(first + lane, lanes)]


@subroutine
def unpack_panel(panel: Matrix, rows: Value, columns: Value, factor: Value, out: Matrix) -> None:
    """`out[:columns, :rows] = factor * panel[:rows, :columns].T`, where both have dense rows."""
    for span in spans(rows, lanes=_TRANSPOSED_LANES):
        group = column_pointers(panel.transposed, span.start, span.lanes, rows)
        for column, (line,) in rows_of_columns([group], columns):
            out.at(column).data[span] = line * factor


@kernel
def _pack_panels(
    source: Matrix, out: Pointer, batches: Odometer, shape: tuple[Value, Value], *, width: int, layout: Layout
) -> None:
    rows, columns = shape
    height, chunk = _packing_task_shape(width, layout)
    bands, chunks = (rows + (height - 1)) // height, (columns + (chunk - 1)) // chunk
    for task in tasks():
        band, across = split_index(task, chunks)
        batch, down = split_index(band, bands)
        source_offset, out_offset = batches.offsets(batch, 2)
        top, left = down * height, across * chunk
        for column in loop(left, minimum(left + chunk, columns), width):
            panel = out + (out_offset + column * rows + top * width)
            part = source.moved(source_offset).at(top, column)
            pack_panel(part, minimum(height, rows - top), columns - column, panel, width=width, layout=layout)


def _packing_task_shape(width: int, layout: Layout) -> tuple[int, int]:
    """Long in the direction that the source is dense."""
    return (1024, width) if layout == "by_column" else (_ROWS_PER_PACKING_TASK, _PANELS_PER_PACKING_TASK * width)


def _plan_packing(plan: Plan, source: Buffer, out: Buffer) -> None:
    *batch, rows, columns = source.shape
    width, layout = out.shape[-1], layout_of(source)
    dims = [Dim(size, (source.strides[dim], out.strides[dim])) for dim, size in enumerate(batch) if size != 1]
    height, chunk = _packing_task_shape(width, layout)
    plan.launch(
        _pack_panels(Matrix.of(source), out, Odometer.over(plan, dims), (rows, columns), width=width, layout=layout),
        tasks=math.prod(batch) * -(-rows // height) * -(-columns // chunk),
        cost=sym_min(height, rows) * sym_min(chunk, columns) / 2,
    )


def in_panels(plan: Plan, matrices: Buffer, element: Scalar, width: int, *, is_constant: bool = False) -> Buffer:
    """Plan a packed copy. It has the matrices' shape, with strides that are right for each panel's first column."""
    source = without_repeats(matrices)
    *batch, rows, columns = source.shape
    shape = (*batch, -(-columns // width), rows, width)
    if is_constant:
        panels = plan.derived(source, "panels", element, shape, _plan_packing)
    else:
        panels = plan.temporary(element, shape)
        _plan_packing(plan, source, panels)
    batch_strides = panels.expand((*matrices.shape[:-2], *shape[-3:])).strides[:-3]
    return panels.strided(matrices.shape, (*batch_strides, width, rows))
