"""Panels: a few columns of a matrix, laid out so that a register tile reads them in one straight line."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    branches,
    first_lanes,
    kernel,
    loop,
    minimum,
    shuffle,
    split_index,
    subroutine,
    target,
    tasks,
)
from evenflame._kernels.iteration import Dim, Odometer
from evenflame._kernels.transpose import load_columns

Layout = Literal["by_row", "by_column", "scattered"]
"""Whether a matrix's rows are dense, or its columns, or neither."""

_ROWS_AT_ONCE = 4
_ROWS_PER_PACKING_TASK = 32
_PANELS_PER_PACKING_TASK = 16


class Matrix(NamedTuple):
    """A kernel argument: the first element of a strided matrix."""

    data: Any
    row_stride: Any
    column_stride: Any

    @staticmethod
    def of(buffer: Buffer) -> Matrix:
        return Matrix(buffer, *buffer.strides[-2:])

    def moved(self, offset: Value | int) -> Matrix:
        return self._replace(data=self.data + offset)

    def at(self, row: Value | int, column: Value | int = 0) -> Matrix:
        return self.moved(row * self.row_stride + column * self.column_stride)

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.data, self.column_stride, self.row_stride)


def layout_of(buffer: Buffer) -> Layout:
    row_stride, column_stride = buffer.strides[-2:]
    if column_stride == 1:
        return "by_row"
    return "by_column" if row_stride == 1 else "by_row" if buffer.shape[-1] == 1 else "scattered"


def rows_of_columns(groups: Sequence[Sequence[Pointer]], rows: Value) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over the rows of a matrix with dense columns, yielding the index and a vector for each group of columns."""
    whole = rows & -_ROWS_AT_ONCE
    for first in loop(0, whole, _ROWS_AT_ONCE):
        loaded = [load_columns([column + first for column in columns], _ROWS_AT_ONCE) for columns in groups]
        for offset, vectors in enumerate(zip(*loaded, strict=True)):
            yield first + offset, list(vectors)
    for row in loop(whole, rows):
        yield row, [_vector_of([column[row] for column in columns]) for columns in groups]


def _vector_of(scalars: Sequence[Value]) -> Value:
    result = scalars[0].splat(len(scalars))
    for lane, scalar in enumerate(scalars[1:], 1):
        result = result.with_lane(lane, scalar)
    return result


def column_pointers(matrix: Matrix, first: Value | int, lanes: int, columns: Value) -> list[Pointer]:
    """Past the last column these repeat it, so that spare lanes read nothing out of bounds."""
    return [matrix.at(0, minimum(first + lane, columns - 1)).data for lane in range(lanes)]


@subroutine
def pack_panel(source: Matrix, rows: Value, columns: Value, panel: Pointer, *, width: int, layout: Layout) -> None:
    """Copy `source[:rows, :columns]` into lines of `width`. What follows the last column is arbitrary."""
    lanes = target().lanes(panel.element)
    if layout == "by_column":
        lanes = min(lanes, 8)  # As many pointers as fit in registers.
    pieces = [Span(first, min(lanes, width - first)) for first in range(0, width, lanes)]
    if layout == "by_column":
        for piece in pieces:
            group = column_pointers(source, piece.start, lanes, columns)
            for row, (line,) in rows_of_columns([group], rows):
                panel[piece + row * width] = shuffle(line, line, range(piece.lanes))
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


@kernel
def _pack_panels(
    source: Matrix, out: Pointer, batches: Odometer, shape: tuple[Value, Value], *, width: int, layout: Layout
) -> None:
    rows, columns = shape
    height, stretch = _packing_task_shape(width, layout)
    bands, stretches = (rows + (height - 1)) // height, (columns + (stretch - 1)) // stretch
    for task in tasks():
        band, across = split_index(task, stretches)
        batch, down = split_index(band, bands)
        source_offset, out_offset = batches.offsets(batch, 2)
        top, left = down * height, across * stretch
        for column in loop(left, minimum(left + stretch, columns), width):
            panel = out + (out_offset + column * rows + top * width)
            part = source.moved(source_offset).at(top, column)
            pack_panel(part, minimum(height, rows - top), columns - column, panel, width=width, layout=layout)


def _packing_task_shape(width: int, layout: Layout) -> tuple[int, int]:
    """Long in the direction that the source is dense."""
    return (1024, width) if layout == "by_column" else (_ROWS_PER_PACKING_TASK, _PANELS_PER_PACKING_TASK * width)


def panels_shape(shape: Sequence[int], width: int) -> tuple[int, ...]:
    *batch, rows, columns = shape
    return (*batch, -(-columns // width), rows, width)


def pack_panels(plan: Plan, source: Buffer, out: Buffer) -> None:
    """Plan the copy of matrices into a contiguous buffer of `panels_shape`."""
    *batch, rows, columns = source.shape
    width, layout = out.shape[-1], layout_of(source)
    dims = [Dim(size, (source.strides[dim], out.strides[dim])) for dim, size in enumerate(batch) if size != 1]
    height, stretch = _packing_task_shape(width, layout)
    plan.launch(
        _pack_panels(Matrix.of(source), out, Odometer.over(plan, dims), (rows, columns), width=width, layout=layout),
        tasks=math.prod(batch) * -(-rows // height) * -(-columns // stretch),
        cost=min(height, rows) * min(stretch, columns) / 2,
    )
