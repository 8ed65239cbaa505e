"""One block of a product of matrices in memory, cut to fit a register tile."""

from __future__ import annotations

from evenflame._codegen.builder import Value, cases, loop, minimum, split_index
from evenflame._kernels.panels import Matrix
from evenflame._kernels.product import Tile, TileShape


def multiply_tile(
    left: Matrix, right: Matrix, sums: Matrix, size: tuple[Value, Value, Value], opens_group: Value, shape: TileShape
) -> None:
    """Add the first tile of `left @ right` to `sums`. `size` is (rows, depth, columns), for at most one block.

    Whole vectors of `right` are read, and whole vectors of an even number of rows of `sums` are written.
    """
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
