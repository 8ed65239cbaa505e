"""The GEMM macrokernel: loops that run the microkernel over a strip of a matrix, with smaller tiles at its edges."""

from __future__ import annotations

from evenflame._codegen.builder import Pointer, Value, cases, loop, maximum, minimum, split_index, subroutine
from evenflame._kernels.matrices import Matrix, either
from evenflame._kernels.microkernel import Tile, TileShape
from evenflame._kernels.prefetch import Lines

Size = tuple[Value, Value, Value]
"""Rows, depth and columns. As with a range, a negative depth means no terms."""

_MULTIPLICATIONS_PER_TURN = 96  # Enough to hide the loop's own instructions, and one fetch.


def _terms_per_turn(shape: TileShape) -> int:
    return _MULTIPLICATIONS_PER_TURN // (shape.rows * shape.vectors)


@subroutine
def multiply_strip(
    left: Matrix, right: Matrix, sums: Matrix, size: Size, opens_group: Value, *, shape: TileShape, left_in_panels: bool
) -> None:
    """Add `left @ right` to `sums` as one block, for at most one tile's width of columns.

    `right` is a panel. Rows are dense, unless `left` is the transpose of what `in_panels` makes. Whole vectors
    of `right` are read, and whole vectors of an even number of rows of `sums` are written.
    """
    (rows, depth, columns), right = size, Matrix(right.data, shape.columns, 1)
    for top in loop(0, rows, shape.rows):
        part = rows - top, depth, columns
        _multiply_tile(_dense(left.at(top), shape, left_in_panels), right, sums.at(top), part, opens_group, None, shape)


@subroutine
def multiply_across(
    left: Matrix,
    panels: Matrix,
    narrower: Pointer | None,
    sums: Matrix,
    size: Size,
    opens_group: Value,
    upcoming: Lines,
    finished: tuple[Matrix, Value] | None,
    *,
    shape: TileShape,
    left_in_panels: bool,
) -> None:
    """The same for at most one tile's height of rows and any number of panels, while fetching `upcoming`.

    With `narrower`, which is a last panel that is not whole, the others are parts of a matrix with dense rows.
    With `finished`, that matrix takes the place of `sums` for so many columns, which are whole panels.
    """
    rows, depth, columns = size
    for first in loop(0, columns, shape.columns):
        right, part = Matrix(panels.at(0, first).data, shape.columns, 1), (rows, depth, columns - first)
        if narrower:
            right = either(columns - first < shape.columns, right._replace(data=narrower), panels.at(0, first))
            right = right._replace(column_stride=1)
        rest = upcoming.after(split_index(first * depth, shape.columns * _terms_per_turn(shape))[0])
        out = Matrix(sums.data + first, sums.row_stride, 1)
        if finished:
            out = either(first < finished[1], Matrix(finished[0].data + first, finished[0].row_stride, 1), out)
        _multiply_tile(_dense(left, shape, left_in_panels), right, out, part, opens_group, rest, shape)


def _dense(left: Matrix, shape: TileShape, in_panels: bool) -> Matrix:
    """With its known strides fixed in the code."""
    return Matrix(left.data, 1, shape.rows) if in_panels else Matrix(left.data, left.row_stride, 1)


def _multiply_tile(
    left: Matrix, right: Matrix, sums: Matrix, size: Size, opens_group: Value, upcoming: Lines | None, shape: TileShape
) -> None:
    rows, depth, columns = minimum(size[0], shape.rows), size[1], minimum(size[2], shape.columns)
    turn = _terms_per_turn(shape)
    needed = ((rows - 1) >> 1) * shape.vectors + split_index(columns - 1, shape.lanes)[0]
    for case in cases(needed, range(shape.rows // 2 * shape.vectors)):
        tile = Tile(shape._replace(rows=2 * (1 + case // shape.vectors), vectors=1 + case % shape.vectors))
        # Panels are padded. In any other matrix, a spare row repeats the last one.
        is_padded = isinstance(left.row_stride, int)
        starts = [left.at(row if is_padded else minimum(row, rows - 1)) for row in range(tile.shape.rows)]
        # Unrolled edges would double the code, and with a run-time stride LLVM runs out of registers.
        is_unrolled = tile.shape == shape and isinstance(right.row_stride, int)
        done = maximum(depth, 0) & -turn if is_unrolled else 0
        for k in loop(0, done, turn) if is_unrolled else ():
            if upcoming:
                upcoming.fetch(split_index(k, turn)[0])
            terms, line = [start.at(0, k) for start in starts], right.at(k)
            for step in range(turn):
                tile.multiply_add([start.at(0, step).data for start in terms], line.at(step).data)
        for k in loop(done, depth):
            tile.multiply_add([start.at(0, k).data for start in starts], right.at(k).data)
        tile.add_to(sums.data, sums.row_stride, opens_group)
