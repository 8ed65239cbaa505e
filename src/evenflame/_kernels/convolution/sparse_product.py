"""The kernel behind every direct convolution: a batch of ordered products whose rows each lack some terms.

    out[row, problem, column] = sum of left[row, problem, term] * right[problem, term, column]

A task takes a band of rows and a chunk of columns. One block of one panel of `right` stays in the nearest
cache while the band's tiles pass by. In a lanewise product each column has a left operand of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    cases,
    kernel,
    local_array,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    split_index,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.convolution.parts import Field, Part, part_table, run_tables
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.iteration import Odometer
from evenflame._kernels.product import BLOCK, Tile, TileShape, ordered_blocks, sum_levels

_BAND_TILES = 32
_CHUNK_COLUMNS = 64
_SHORT_SUMS_BYTES = 16 << 10
_ENOUGH_TASKS = 16
_LINE_BYTES = 64


class Left(NamedTuple):
    data: Any
    problem_stride: Any
    term_stride: Any


class _Tables(NamedTuple):
    parts: Any
    part_count: Any
    runs: Any
    run_starts: Any


class _Division(NamedTuple):
    """How the work is divided into tasks."""

    tiles: Any
    bands: Any
    problems: Any
    columns: Any
    chunk_width: Any
    chunks: Any


class _Band:
    """A task's list of rows and tiles. Tile n has rows `edges[n]` to `edges[n + 1]`, and belongs to `parts[n]`."""

    def __init__(self, tile_rows: int) -> None:
        self.offsets, self.row_numbers = (local_array(I64, _BAND_TILES * tile_rows) for _ in range(2))
        self.edges, self.parts = (local_array(I64, _BAND_TILES + 1) for _ in range(2))
        self.rows, self.tiles = Variable(0), Variable(0)

    def list_tiles(self, tables: _Tables, first: Value, stop: Value) -> None:
        self.edges[0] = 0
        for position in loop(tables.part_count):
            part = tables.parts + position * Field.END
            own_first = maximum(first - part[Field.FIRST_TILE], 0)
            own_stop = minimum(stop - part[Field.FIRST_TILE], part[Field.TILES])
            with when(own_first < own_stop):
                first_row = _first_row(part, own_first)
                for tile in loop(own_first, own_stop):
                    self.parts[self.tiles.value] = position
                    self.tiles.value += 1
                    self.edges[self.tiles.value] = self.rows.value + _first_row(part, tile + 1) - first_row
                self._list_rows(part, first_row, self.edges[self.tiles.value])

    def _list_rows(self, part: Pointer, first_row: Value, stop: Value) -> None:
        length, offset_step, number_step = (part[Field.LINE + field] for field in range(3))
        line, skipped = map(Variable, split_index(first_row, length))
        with repeat_while(lambda: self.rows.value < stop):
            offset, number = Odometer(part[Field.OUTER_RANK], part + Field.OUTER_DIMS).offsets(line.value, 2)
            offset, number = offset + part[Field.OFFSET], number + part[Field.ROW]
            for index in loop(skipped.value, minimum(length, skipped.value + stop - self.rows.value)):
                self.offsets[self.rows.value] = offset + index * offset_step
                self.row_numbers[self.rows.value] = number + index * number_step
                self.rows.value += 1
            line.value, skipped.value = line.value + 1, 0


def _first_row(part: Pointer, tile: Value) -> Value:
    return tile * part[Field.SHORT_HEIGHT] + minimum(tile, part[Field.TALL_TILES])


@subroutine
def _add_block(
    left: Pointer,
    offsets: Pointer,
    term_stride: Value,
    panel: Pointer,
    runs: Pointer,
    run_count: Value,
    sums: Pointer,
    sums_stride: Value,
    opens_group: Value,
    *,
    shape: TileShape,
    lanewise: bool,
) -> None:
    tile = Tile(shape)
    rows = [left + offsets[row] for row in range(shape.rows)]
    for position in loop(run_count):
        run = runs + 3 * position
        offset = Variable(run[0])
        for line in loop(run[1] * shape.columns, run[2] * shape.columns, shape.columns):
            places = [row + offset.value for row in rows]
            if lanewise:
                tile.multiply_add_lanes(places, panel + line)
            else:
                tile.multiply_add([place[0] for place in places].__getitem__, panel + line)
            offset.value += term_stride
    tile.add_to(sums, sums_stride, opens_group)


@kernel
def _sparse_product(
    left: Left,
    right: Pointer,
    length: Value,
    out: Destination,
    tables: _Tables,
    division: _Division,
    *,
    shape: TileShape,
    lanewise: bool,
) -> None:
    sums, stride = scratch(shape.element), division.chunk_width
    blocks = split_index(length, BLOCK)[0] + 1
    padded_columns = split_index(division.columns + (shape.columns - 1), shape.columns)[0] * shape.columns
    for task in tasks():
        rest, chunk = split_index(task, division.chunks)
        position, problem = split_index(rest, division.problems)
        band = _Band(shape.rows)
        band.list_tiles(tables, *(split_index(division.tiles * n, division.bands)[0] for n in (position, position + 1)))
        first_column = chunk * stride
        width = minimum(stride, division.columns - first_column)
        for block in ordered_blocks(length, sums, band.rows.value * stride):
            run_starts = tables.run_starts + split_index(block.start, BLOCK)[0]
            for column in loop(0, width, shape.columns):
                panel = right + (problem * padded_columns + first_column + column) * length
                source = left.data + problem * left.problem_stride + (first_column + column if lanewise else 0)
                for tile in loop(band.tiles.value):
                    row, own = band.edges[tile], run_starts + band.parts[tile] * blocks
                    with when((own[0] < own[1]) | block.opens_group):
                        operands = source, band.offsets + row, left.term_stride, panel
                        runs = tables.runs + 3 * own[0], own[1] - own[0]
                        place = sums + (row * stride + column), stride, block.opens_group
                        for rows in cases(band.edges[tile + 1] - row, range(1, shape.rows + 1)):
                            _add_block(*operands, *runs, *place, shape=shape._replace(rows=rows), lanewise=lanewise)
        corner = out.at(0, problem, first_column)
        for row in loop(band.rows.value):
            corner.at(band.row_numbers[row]).store_run(sums + row * stride, width)


def _divide(shape: TileShape, tiles: int, problems: int, columns: int, length: int) -> _Division:
    """Tasks as large as the caches favour, unless that leaves too few to share among threads."""
    panels = -(-columns // shape.columns)
    bands, chunks = -(-tiles // _BAND_TILES), -(-panels // max(_CHUNK_COLUMNS // shape.columns, 1))
    chunks = min(panels, max(chunks, -(-_ENOUGH_TASKS // (bands * problems))))
    chunk_panels = -(-panels // chunks)
    chunks = -(-panels // chunk_panels)
    bands = max(bands, min(tiles, -(-_ENOUGH_TASKS // 4 // (chunks * problems))))
    return _Division(tiles, bands, problems, columns, chunk_panels * shape.columns, chunks)


def sparse_product(
    plan: Plan,
    left: Left,
    parts: Sequence[Part],
    panels: Buffer,
    out: Destination,
    columns: int,
    *,
    shape: TileShape,
    lanewise: bool,
) -> None:
    """`panels` is the right operand as [problem, panel, term, column], and `out` is [row, problem, column]."""
    problems, panel_count, length, _ = panels.shape
    table = part_table(parts, shape.rows)
    tables = _Tables(plan.table(table), len(parts), *map(plan.table, run_tables(parts, length, left.term_stride)))
    division = _divide(shape, int(table[:, Field.TILES].sum()), problems, columns, length)
    task_count = division.bands * problems * division.chunks
    cycles = sum(part.products / 2 + 2 * part.rows for part in parts) * problems * panel_count * shape.vectors
    plan.launch(
        _sparse_product(left, panels, length, out, tables, division, shape=shape, lanewise=lanewise),
        tasks=task_count,
        cost=cycles / task_count,
        scratch=sum_levels(length) * _BAND_TILES * shape.rows * division.chunk_width * shape.element.size,
    )
