"""The GEMM macrokernel: loops that run the microkernel over a strip of a matrix, with smaller tiles at its edges."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from evenflame._codegen.builder import (
    I64,
    U8,
    Pointer,
    Value,
    Variable,
    as_value,
    cases,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    split_index,
    subroutine,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.matrices import Matrix, either
from evenflame._kernels.microkernel import Tile, TileShape
from evenflame._kernels.prefetch import Lines

Size = tuple[Value, Value, Value]
"""Rows, depth and columns. As with a range, a negative depth means no terms."""

_MULTIPLICATIONS_PER_TURN = 96  # Enough to hide the loop's own instructions, and one fetch.


def _terms_per_turn(shape: TileShape) -> int:
    return _MULTIPLICATIONS_PER_TURN // (shape.rows * shape.vectors)


def terms_per_fetch(shape: TileShape) -> int:
    """A prefetch costs a little even when it finds its line, so narrow tiles, whose terms are quick, make fewer."""
    return 4 if shape.columns * shape.element.size <= 2 * LINE_BYTES else 1


def is_worth_unrolling(shape: TileShape) -> bool:
    """Low tiles are met only at edges, and unrolling them too would double the code."""
    return shape.rows >= 5 or shape.rows * shape.vectors >= 12


def multiply_terms(
    tile: Tile,
    left: Pointer,
    row_offsets: Sequence[Value | int],
    panel: Pointer,
    terms: Value,
    fetch: Callable[[], None],
    *,
    term_stride: Value | int = 1,
) -> None:
    """Add `terms` terms to a tile, whose rows start at `left + row_offsets` and whose columns are a dense `panel`.

    `fetch` should prefetch one line. It is called once for every `terms_per_fetch` terms, or more often.
    """
    shape = tile.shape
    # These are numbers and not pointers, or LLVM would step a register for each row.
    address, line = Variable(left.address), Variable(panel.address)

    def add_up_to(stop: Value, turn: int, step: Value | int) -> None:
        end = (panel + stop * shape.columns).address
        with repeat_while(lambda: line.value < end):
            first, right = Pointer.at(address.value, left.element), Pointer.at(line.value, panel.element)
            rows = [first + offset for offset in row_offsets]
            for term in range(turn):
                tile.multiply_add([row + term for row in rows], right + term * shape.columns)
                if term % terms_per_fetch(shape) == 0:
                    fetch()
            line.value += turn * shape.columns * panel.element.size
            address.value += step * left.element.size

    if is_worth_unrolling(shape):
        turn = 8 if shape.vectors <= 2 else 4
        add_up_to(select(as_value(term_stride) == 1, terms & -turn, 0), turn, turn)
    add_up_to(terms, 1, term_stride)


def even_tiles(rows: Value, shape: TileShape) -> Iterator[tuple[Value, Value]]:
    """Loop over tiles that cover `rows`, and yield the first row and the height of each.

    They have nearly equal heights, since a tile of one or two rows waits on its own sums.
    """
    tiles = split_index(rows + (shape.rows - 1), shape.rows)[0]
    short_height, tall_tiles = split_index(rows, tiles)
    for position in loop(tiles):
        yield position * short_height + minimum(position, tall_tiles), short_height + (position < tall_tiles).to(I64)


@subroutine
def multiply_streamed_panel(
    left: Matrix, panel: Pointer, sums: Matrix, size: tuple[Value, Value], opens_group: Value, *, shape: TileShape
) -> None:
    """Add `left @ panel` to `sums` as one block. `size` is the rows, of which there may be none, and the terms.

    Between them the tiles prefetch as much memory as they read, from the panel's end on.
    """
    rows, terms = size
    tiles = split_index(rows + (shape.rows - 1), shape.rows)[0]
    bytes_per_fetch = terms_per_fetch(shape) * shape.columns * panel.element.size
    step = minimum(split_index(tiles + (bytes_per_fetch - 1), tiles)[0], LINE_BYTES)
    upcoming = Variable((panel + terms * shape.columns).address)

    def fetch() -> None:
        Pointer.at(upcoming.value, U8).prefetch(cache_level=2)
        upcoming.value += step

    for top, count in even_tiles(rows, shape):
        for height in cases(count, range(1, shape.rows + 1)):
            tile, offsets = Tile(shape._replace(rows=height)), [row * left.row_stride for row in range(height)]
            multiply_terms(tile, left.at(top).data, offsets, panel, terms, fetch)
            tile.add_to(sums.at(top).data, sums.row_stride, opens_group)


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
