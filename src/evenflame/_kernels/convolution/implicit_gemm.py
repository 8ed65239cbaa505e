"""Implicit GEMM: a convolution as a batch of matrix products whose left operand (the im2col matrix) is never built.

    out[row, problem, column] = sum of left[row, problem, term] * right[problem, term, column]

A row is an output pixel. It reads its terms straight from the image, by tables of offsets that skip the padding.
A task takes a band of rows and a chunk of columns. One block of the chunk stays in the L2 cache, and each tile's rows
stay in L1 while its panels pass by. In a lanewise product, used for grouped convolutions, each column has its own left
operand.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    branches,
    cases,
    kernel,
    local_array,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    select,
    split_index,
    sym_max,
    sym_min,
    tasks,
    when,
)
from evenflame._kernels.convolution.layout import Tiling
from evenflame._kernels.convolution.parts import Field, Part, part_table, run_tables
from evenflame._kernels.convolution.prefetch import Prefetches, lines_in
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.iteration import Odometer
from evenflame._kernels.macrokernel import is_worth_unrolling, multiply_terms, terms_per_fetch
from evenflame._kernels.microkernel import BLOCK, GROUP, Block, Tile, TileShape, ordered_blocks, sum_levels

_BAND_TILES = 24
_CHUNK_COLUMNS = 128
_FEWEST_BAND_TILES = 6
_ENOUGH_TASKS = 8
_FEWEST_TERMS_TO_FETCH_OUTPUTS = 48  # A shorter tile ends before it has repaid the listing.
_SHORTEST_RUN = 12  # On average. Shorter ones are listed term by term.
_LISTED_TERMS_PER_TURN = 4
_SMALL_RIGHT_BYTES = 1 << 16  # One task can then write whole rows.


class Left(NamedTuple):
    data: Any
    problem_stride: Any
    column_stride: Any
    term_stride: Any

    def at_column(self, column: Value) -> Left:
        return self._replace(data=self.data + column * self.column_stride)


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
    chunks_outermost: Any
    """Whether neighbouring tasks share their columns, and not their rows."""

    def locate(self, task: Value) -> tuple[Value, Value, Value]:
        """A task's band, problem and chunk."""
        swapped = self.chunks_outermost != 0
        rest, inner = split_index(task, select(swapped, self.bands, self.chunks))
        outer, problem = split_index(rest, self.problems)
        return select(swapped, inner, outer), problem, select(swapped, outer, inner)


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


class _Runs(NamedTuple):
    """Those of one tile in one block, as the ends of a part of `_Tables.runs`."""

    first: Pointer
    stop: Pointer

    def each(self) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over them, yielding the offset in the left operand, the first term and the one after the last."""
        for address in loop(self.first.address, self.stop.address, 3 * I64.size):
            run = Pointer.at(address, I64)
            yield run[0], run[1], run[2]


class _Pass(NamedTuple):
    """What the tiles of a band share, for one block of terms."""

    left: Left
    panels: Pointer
    panel_terms: Value
    block: Block
    finishes: Value
    sums: Pointer
    sums_stride: Value
    out: Destination
    width: Value


def _fetch_next_tile(ahead: Prefetches, work: _Pass, band: _Band, position: Value, run: Pointer, height: int) -> None:
    """List its outputs, and the first run of each of its rows."""
    first, out = band.edges[position + 1], work.out
    stop = minimum(first + height, band.rows.value)
    for start, row_stride in zip(out.data, out.strides[0], strict=True):
        if not isinstance(row_stride, Value):
            continue
        with when(work.finishes & (work.block.stop >= _FEWEST_TERMS_TO_FETCH_OUTPUTS)):
            for row in loop(first, stop):
                ahead.add(start + band.row_numbers[row] * row_stride, lines_in(work.width, start))
    with when(work.left.term_stride == 1):
        for row in loop(first, stop):
            ahead.add(work.left.data + (run[0] + band.offsets[row]), lines_in(run[2] - run[1], work.left.data))


def _fetch_next_pass(ahead: Prefetches, work: _Pass, length: Value, share: tuple[Value, Value], columns: int) -> None:
    """List one of several equal shares of what follows in `right`: the next block, or the next chunk's first."""
    (position, sharers), is_last = share, work.block.stop == length
    start = work.panels + select(is_last, work.sums_stride * work.panel_terms, work.block.stop * columns)
    terms = minimum(select(is_last, length, length - work.block.stop), BLOCK)
    # Panels of a single block follow one another, and are listed as one.
    width = select(length > BLOCK, columns, work.sums_stride)
    lines = lines_in(terms * width, start, sharers)
    for column in loop(0, work.width, width):
        ahead.add_share(start + column * work.panel_terms, position, lines)


class _TermList:
    """The terms of some runs, one by one, as pairs of an offset in the left operand and one in a panel.

    One loop over these is quicker than a loop for each of many short runs. Neighbouring tiles mostly share their runs.
    """

    def __init__(self) -> None:
        self._pairs, self._count = local_array(I64, 2 * BLOCK), Variable(0)
        self._first, self._stop = Variable(0), Variable(0)

    def update(self, runs: _Runs, term_stride: Value, columns: int) -> None:
        with when((runs.first.address != self._first.value) | (runs.stop.address != self._stop.value)):
            self._first.value, self._stop.value, self._count.value = runs.first.address, runs.stop.address, 0
            for offset, first, stop in runs.each():
                for term in loop(first, stop):
                    pair = self._pairs + 2 * self._count.value
                    pair[0], pair[1] = offset + (term - first) * term_stride, term * columns
                    self._count.value += 1

    def multiply(
        self, tile: Tile, left: Pointer, rows: Sequence[Value], panel: Pointer, ahead: Prefetches, lanewise: bool
    ) -> None:
        add, cursor = tile.multiply_add_lanes if lanewise else tile.multiply_add, Variable(self._pairs.address)

        def add_in_turns(turn: int) -> None:
            end = (self._pairs + 2 * (self._count.value & -turn)).address
            with repeat_while(lambda: cursor.value < end):
                pairs = Pointer.at(cursor.value, I64)
                for term in range(turn):
                    start = left + pairs[2 * term]
                    add([start + row for row in rows], panel + pairs[2 * term + 1])
                    if term % terms_per_fetch(tile.shape) == 0:
                        ahead.step()
                cursor.value += 2 * turn * I64.size

        if is_worth_unrolling(tile.shape):
            add_in_turns(_LISTED_TERMS_PER_TURN)
        add_in_turns(1)


def _multiply(
    left: Left, rows: Sequence[Value], panel: Pointer, runs: _Runs | _TermList, ahead: Prefetches, tiling: Tiling
) -> Tile:
    tile = Tile(tiling.shape)
    if isinstance(runs, _TermList):
        runs.multiply(tile, left.data, rows, panel, ahead, tiling.lanewise)
    else:
        for offset, first, stop in runs.each():
            multiply_terms(
                tile,
                left.data + offset,
                rows,
                panel + first * tile.shape.columns,
                stop - first,
                ahead.step,
                term_stride=left.term_stride,
            )
    return tile


def _panel_columns(width: Value, step: int) -> Iterator[Value]:
    """As `loop(0, width, step)`, but LLVM cannot see the step, or it would keep a running pointer for every output."""
    column = Variable(0)
    with repeat_while(lambda: column.value < width):
        yield column.value
        column.value = minimum(column.value + step, width)


def _do_tile(
    work: _Pass, band: _Band, position: Value, runs: _Runs | _TermList, ahead: Prefetches, tiling: Tiling
) -> None:
    """Multiply one tile's rows by every panel. A whole tile that needs only one block goes from registers to output."""
    shape, first, stop = tiling.shape, band.edges[position], band.edges[position + 1]
    is_complete = work.finishes & work.block.opens_group & (stop - first == shape.rows)
    stored = select(is_complete, work.width - split_index(work.width, shape.columns)[1], 0)
    sums = work.sums + first * work.sums_stride
    for rows in cases(stop - first, range(1, shape.rows + 1)):
        lower = tiling._replace(shape=shape._replace(rows=rows))
        offsets = [band.offsets[first + row] for row in range(rows)]
        for column in _panel_columns(work.width, shape.columns):
            ahead.resume()
            left = work.left.at_column(column) if tiling.lanewise else work.left
            tile = _multiply(left, offsets, work.panels + column * work.panel_terms, runs, ahead, lower)
            for skips_sums in branches(column < stored) if rows == shape.rows else [False]:
                if skips_sums:
                    _store_tile(tile, work.out, band.row_numbers + first, column)
                else:
                    tile.add_to(sums + column, work.sums_stride, work.block.opens_group)
    with when(work.finishes & (stored < work.width)):
        rest = work.out.at(0, 0, stored)
        _store_rows(work.sums + stored, work.sums_stride, rest, band, (first, stop), work.width - stored)


def _store_tile(tile: Tile, out: Destination, row_numbers: Pointer, column: Value) -> None:
    lanes = tile.shape.lanes
    places = [out.at(row_numbers[row]) for row in range(tile.shape.rows)]
    for vector in range(tile.shape.vectors):
        span = Span(column + vector * lanes, lanes)
        values = [
            place.finish(span, 0 + chains[vector].value) for place, chains in zip(places, tile.chains, strict=True)
        ]
        for place, value in zip(places, values, strict=True):
            place.write(span, value)


def _store_rows(
    sums: Pointer, stride: Value, out: Destination, band: _Band, rows: tuple[Value | int, Value], width: Value
) -> None:
    for row in loop(*rows):
        out.at(band.row_numbers[row]).store_run(sums + row * stride, width)


@kernel
def _implicit_gemm(
    left: Left,
    right: Pointer,
    length: Value,
    panel_terms: Value,
    out: Destination,
    tables: _Tables,
    division: _Division,
    *,
    tiling: Tiling,
    lists_terms: bool,
) -> None:
    """Each panel of `right` holds `panel_terms` terms, which is at least `length`."""
    sums, stride, columns = scratch(tiling.shape.element), division.chunk_width, tiling.shape.columns
    blocks = split_index(length, BLOCK)[0] + 1
    padded_columns = split_index(division.columns + (columns - 1), columns)[0] * columns
    ahead, terms = Prefetches(), _TermList() if lists_terms else None
    for task in tasks():
        position, problem, chunk = division.locate(task)
        band = _Band(tiling.shape.rows)
        band.list_tiles(tables, *(split_index(division.tiles * n, division.bands)[0] for n in (position, position + 1)))
        first_column = chunk * stride
        width = minimum(stride, division.columns - first_column)
        panels = right + (problem * padded_columns + first_column) * panel_terms
        source = left._replace(data=left.data + problem * left.problem_stride).at_column(first_column)
        for block in ordered_blocks(length, sums, band.rows.value * stride):
            run_starts = tables.run_starts + split_index(block.start, BLOCK)[0]
            work = _Pass(
                left=source,
                panels=panels,
                panel_terms=panel_terms,
                block=block,
                finishes=(block.stop == length) & (length <= GROUP),
                sums=sums,
                sums_stride=stride,
                out=out.at(0, problem, first_column),
                width=width,
            )
            for tile in loop(band.tiles.value):
                own = run_starts + band.parts[tile] * blocks
                runs = _Runs(tables.runs + 3 * own[0], tables.runs + 3 * own[1])
                with when((own[0] < own[1]) | block.opens_group | work.finishes):
                    _fetch_next_tile(ahead, work, band, tile, runs.first, tiling.shape.rows)
                    with when((length > BLOCK) | (division.chunks > 1)):
                        _fetch_next_pass(ahead, work, length, (tile, band.tiles.value), columns)
                    ahead.start()
                    if terms:
                        terms.update(runs, left.term_stride, columns)
                    _do_tile(work, band, tile, terms or runs, ahead, tiling)
        with when(length > GROUP):
            _store_rows(sums, stride, out.at(0, problem, first_column), band, (0, band.rows.value), width)


def _divide(shape: TileShape, tiles: int, problems: int, columns: int, length: int) -> _Division:
    """Tasks as large as the caches favour, unless that leaves too few to share evenly among threads."""
    panels, bands = -(-columns // shape.columns), -(-tiles // _BAND_TILES)
    is_small = columns * length * shape.element.size <= _SMALL_RIGHT_BYTES and tiles >= _ENOUGH_TASKS
    is_wide = not is_small and columns > tiles * shape.rows
    chunks = 1 if is_small else -(-panels // max(_CHUNK_COLUMNS // shape.columns, 1))
    if is_wide:
        chunks = sym_min(panels, sym_max(chunks, -(-_ENOUGH_TASKS // (bands * problems))))
    chunk_panels = -(-panels // chunks)
    chunks = -(-panels // chunk_panels)
    others = chunks * problems
    if bands * others < 4 * _ENOUGH_TASKS:
        wanted = sym_max(bands, sym_min(-(-_ENOUGH_TASKS // others), tiles // _FEWEST_BAND_TILES))
        # An odd count of tasks gets one more band, if it is a lone task or there are tiles to spare. As a formula,
        # this needs no separate plans for dynamic sizes.
        may_grow = sym_min(sym_max(2 - wanted * others, tiles // ((wanted + 1) * _FEWEST_BAND_TILES)), 1)
        bands = sym_min(tiles, wanted + wanted * others % 2 * may_grow)
    return _Division(tiles, bands, problems, columns, chunk_panels * shape.columns, chunks, is_wide)


def implicit_gemm(
    plan: Plan, left: Left, parts: Sequence[Part], panels: Buffer, out: Destination, tiling: Tiling
) -> None:
    """`panels` is the right operand as [problem, panel, term, column], and `out` is [row, problem, column]."""
    shape, (problems, panel_count, length, _) = tiling.shape, panels.shape
    table, columns = part_table(parts, shape.rows), out.data[0].shape[-1]
    runs, run_starts = run_tables(parts, length, left.term_stride)
    tables = _Tables(plan.table(table), len(parts), plan.table(runs), plan.table(run_starts))
    lists_terms = tiling.lanewise or int((runs[:, 2] - runs[:, 1]).sum()) < _SHORTEST_RUN * (len(runs) - 1)
    division = _divide(shape, sum(row[Field.TILES] for row in table), problems, columns, length)
    task_count = division.bands * problems * division.chunks
    cycles = sum(part.products / 2 + 2 * part.rows for part in parts) * problems * panel_count * shape.vectors
    panel_terms = panels.strides[1] // shape.columns
    plan.launch(
        _implicit_gemm(
            left, panels, length, panel_terms, out, tables, division, tiling=tiling, lists_terms=lists_terms
        ),
        tasks=task_count,
        cost=cycles / task_count,
        scratch=sum_levels(length) * _BAND_TILES * shape.rows * division.chunk_width * shape.element.size,
    )
