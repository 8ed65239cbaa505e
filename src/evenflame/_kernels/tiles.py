"""Products of matrices in memory, a register tile at a time."""

from __future__ import annotations

from evenflame._codegen.builder import Value, cases, loop, minimum, split_index, subroutine
from evenflame._kernels.lookahead import Lines
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.product import Tile, TileShape

Size = tuple[Value, Value, Value]
"""Rows, depth and columns."""

_TERMS_PER_TURN = 4


@subroutine
def multiply_strip(
    left: Matrix, right: Matrix, sums: Matrix, size: Size, opens_group: Value, *, shape: TileShape, left_in_panels: bool
) -> None:
    """Add `left @ right` to `sums` as one block, for at most one tile's width of columns.

    Rows are dense, unless `left` is the transpose of what `in_panels` makes. Whole vectors of `right`
    are read, and whole vectors of an even number of rows of `sums` are written.
    """
    rows, depth, columns = size
    for top in loop(0, rows, shape.rows):
        part = rows - top, depth, columns
        multiply_tile(
            left.at(top), right, sums.at(top), part, opens_group, None, shape=shape, left_in_panels=left_in_panels
        )


@subroutine
def multiply_tile(
    left: Matrix,
    right: Matrix,
    sums: Matrix,
    size: Size,
    opens_group: Value,
    upcoming: Lines | None,
    *,
    shape: TileShape,
    left_in_panels: bool,
) -> None:
    """The first tile of a strip. If there are `upcoming` lines to fetch meanwhile, `right` must be a panel."""
    rows, depth, columns = minimum(size[0], shape.rows), size[1], minimum(size[2], shape.columns)
    left = Matrix(left.data, 1, shape.rows) if left_in_panels else Matrix(left.data, left.row_stride, 1)
    right = Matrix(right.data, shape.columns if upcoming else right.row_stride, 1)
    needed = ((rows - 1) >> 1) * shape.vectors + split_index(columns - 1, shape.lanes)[0]
    for case in cases(needed, range(shape.rows // 2 * shape.vectors)):
        tile = Tile(shape._replace(rows=2 * (1 + case // shape.vectors), vectors=1 + case % shape.vectors))
        # Panels are padded. In any other matrix, a spare row repeats the last one.
        starts = [left.at(row if left_in_panels else minimum(row, rows - 1)) for row in range(tile.shape.rows)]
        # Only the whole tile is unrolled, as edges take little of the time and most of the code.
        done = depth & -_TERMS_PER_TURN if tile.shape == shape else 0
        for k in loop(0, done, _TERMS_PER_TURN) if tile.shape == shape else ():
            if upcoming:
                upcoming.fetch(split_index(k, _TERMS_PER_TURN)[0])
            terms, line = [start.at(0, k) for start in starts], right.at(k)
            for step in range(_TERMS_PER_TURN):
                tile.multiply_add([start.at(0, step).data for start in terms], line.at(step).data)
        for k in loop(done, depth):
            tile.multiply_add([start.at(0, k).data for start in starts], right.at(k).data)
        tile.add_to(sums.data, sums.row_stride, opens_group)
