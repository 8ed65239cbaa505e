"""A microkernel for a right operand with dense columns that come from memory, such as weights or cached keys.

It transposes one cache line of each column at a time, in registers, and prefetches further along each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evenflame._codegen.builder import (
    BF16,
    F32,
    U32,
    Pointer,
    Scalar,
    Span,
    Value,
    as_value,
    loop,
    maximum,
    minimum,
    subroutine,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.microkernel import BLOCK, Block, Tile, TileShape, ordered_blocks
from evenflame._kernels.packing import vector_of
from evenflame._kernels.transpose import load_columns, transposed

_WIDE_LANES = 16


def _terms_of_line(columns: Sequence[Pointer], lanes: int) -> Iterator[list[Value]]:
    """The terms that one cache line of each column holds, turned so that each lane has one column."""
    # Two bfloat16s turn as one word, which halves the shuffles, and a shift or a mask then widens each.
    is_paired = columns[0].element is BF16
    sources = [column.cast(U32) for column in columns] if is_paired else columns
    groups = [sources[first : first + lanes] for first in range(0, len(columns), lanes)]
    # Wide vectors take whole lines, since 16 columns that are a power of two apart do not fit in one set of the cache.
    piece = lanes if lanes == _WIDE_LANES else 4
    for first in range(0, LINE_BYTES // sources[0].element.size, piece):
        if piece == _WIDE_LANES:
            turned = [transposed([source[Span(first, piece)] for source in group]) for group in groups]
        else:
            turned = [load_columns([source + first for source in group], piece) for group in groups]
        for vectors in zip(*turned, strict=True):
            if is_paired:
                yield [(pairs << 16).bits_as(F32) for pairs in vectors]
                yield [(pairs & 0xFFFF0000).bits_as(F32) for pairs in vectors]
            else:
                yield list(vectors)


def _add_lines(tiles: Sequence[Tile], rows: Pointer, columns: Sequence[Pointer], ahead: Value) -> None:
    """Add one cache line of each column to each tile. Each tile's terms lie a block on from the last one's."""
    shape, per_line = tiles[0].shape, LINE_BYTES // columns[0].element.size
    sides = [_terms_of_line([column + side * BLOCK for column in columns], shape.lanes) for side in range(len(tiles))]
    wanted = [column + ahead + side * per_line for side in range(len(tiles)) for column in columns]
    for term in range(per_line):
        # Spread out, since a burst of prefetches would stall the arithmetic.
        for line in wanted[term * len(wanted) // per_line : (term + 1) * len(wanted) // per_line]:
            line.prefetch()
        for side, (tile, terms) in enumerate(zip(tiles, sides, strict=True)):
            first = (side * BLOCK + term) * shape.rows
            tile.multiply_add([rows + (first + row) for row in range(shape.rows)], next(terms))


@subroutine
def _add_blocks(
    rows: Pointer, columns: Sequence[Pointer], block: Block, sums: Pointer, distance: Value, *, shape: TileShape
) -> None:
    terms = block.stop - block.start
    element = columns[0].element
    per_line, tiles = LINE_BYTES // element.size, [Tile(shape) for _ in range(_blocks_at_once(shape, element))]
    lengths = [minimum(maximum(terms - side * BLOCK, 0), BLOCK) for side in range(len(tiles))]
    in_lines = [length & -per_line for length in lengths]
    done = as_value(0)
    for count in range(len(tiles), 0, -1):  # Only the last block can be short, and then the first goes on alone.
        for k in loop(done, in_lines[count - 1], per_line):
            # The prefetches run through each column in order, although two blocks are read side by side.
            ahead = (k if count > 1 else done) + (len(tiles) - 1) * BLOCK + distance
            _add_lines(tiles[:count], rows + k * shape.rows, [column + k for column in columns], ahead)
        done = in_lines[count - 1]
    for side, tile in enumerate(tiles):
        for k in loop(side * BLOCK + in_lines[side], side * BLOCK + lengths[side]):
            weights = [column[k] for column in columns]
            vectors = [vector_of(weights[first : first + shape.lanes]) for first in range(0, len(columns), shape.lanes)]
            tile.multiply_add([rows + (k * shape.rows + row) for row in range(shape.rows)], vectors)
        tile.add_to(sums, shape.columns, block.opens_group if side == 0 else False)


def _blocks_at_once(shape: TileShape, weights: Scalar) -> int:
    """A single chain of multiply-adds, each waiting for the last, is slower than memory delivers 16-bit weights."""
    return 2 if shape.rows == shape.vectors == 1 and weights.size == 2 else 1


def multiply_columns(
    left: Pointer,
    columns: Sequence[Pointer],
    size: tuple[Value | int, Value],
    sums: Pointer,
    distance: Value | int,
    shape: TileShape,
) -> None:
    """`sums = left @ columns`, for `size` rows and terms. `sums` needs room for `sum_levels` copies of the totals.

    `left` is packed in panels of one tile's rows, which the rows must fill. Each read of a column prefetches what lies
    `distance` elements further on.
    """
    rows, depth = size
    for block in ordered_blocks(depth, sums, rows * shape.columns, _blocks_at_once(shape, columns[0].element) * BLOCK):
        starts = [column + block.start for column in columns]
        for top in loop(0, rows, shape.rows):
            factors = left + (top * depth + block.start * shape.rows)
            _add_blocks(factors, starts, block, sums + top * shape.columns, as_value(distance), shape=shape)
