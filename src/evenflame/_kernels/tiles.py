"""Products of matrices in memory, a register tile at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import Value, cases, loop, minimum, split_index, subroutine
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.product import Tile, TileShape

Size = tuple[Value, Value, Value]
"""Rows, depth and columns."""

_CACHE_LINE = 64


class Upcoming(NamedTuple):
    """Dense rows that will soon be needed."""

    matrix: Matrix
    rows: Any
    columns: Any

    def prefetch(self, first: Value, count: Value) -> None:
        step = _CACHE_LINE // self.matrix.data.element.size
        for row in loop(first, minimum(first + count, self.rows)):
            for column in loop(step - 1, self.columns + (step - 1), step):
                (self.matrix.at(row).data + column).prefetch()


@subroutine
def multiply_strip(
    left: Matrix,
    right: Matrix,
    sums: Matrix,
    size: Size,
    opens_group: Value,
    upcoming: Upcoming | None,
    *,
    shape: TileShape,
    left_in_panels: bool,
) -> None:
    """Add `left @ right` to `sums` as one block, for at most one tile's width of columns.

    Rows are dense, unless `left` is the transpose of what `in_panels` makes. Whole vectors of `right`
    are read, and whole vectors of an even number of rows of `sums` are written.
    """
    rows, depth, columns = size
    tiles = split_index(rows + (shape.rows - 1), shape.rows)[0]
    share = upcoming and split_index(upcoming.rows + tiles - 1, tiles)[0]
    for tile in loop(tiles):
        if upcoming:
            upcoming.prefetch(tile * share, share)
        top = tile * shape.rows
        start = left.at(top).data
        factors = Matrix(start, 1, shape.rows) if left_in_panels else Matrix(start, left.row_stride, 1)
        _multiply_tile(factors, right, sums.at(top), (rows - top, depth, columns), opens_group, shape)


def _multiply_tile(left: Matrix, right: Matrix, sums: Matrix, size: Size, opens_group: Value, shape: TileShape) -> None:
    rows, depth, columns = minimum(size[0], shape.rows), size[1], minimum(size[2], shape.columns)
    needed = ((rows - 1) >> 1) * shape.vectors + split_index(columns - 1, shape.lanes)[0]
    for case in cases(needed, range(shape.rows // 2 * shape.vectors)):
        tile = Tile(shape._replace(rows=2 * (1 + case // shape.vectors), vectors=1 + case % shape.vectors))
        # Panels are padded. In any other matrix, a spare row repeats the last one.
        is_padded = isinstance(left.row_stride, int)
        starts = [left.at(row if is_padded else minimum(row, rows - 1)) for row in range(tile.shape.rows)]
        for k in loop(depth):
            tile.multiply_add([start.at(0, k).data for start in starts], right.at(k).data)
        tile.add_to(sums.data, sums.row_stride, opens_group)
