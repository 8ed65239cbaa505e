"""GEMV, and GEMM with a few rows, for weights that must come from memory: the step of a language model.

The arithmetic takes less time than reading the weights does, but only if the two overlap, and the CPU's own prefetcher
does not run far enough ahead for that. So while a task multiplies its columns, it prefetches the next task's in one
straight line. 16-bit weights stay 16 bits wide until they are in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    BF16,
    F32,
    U8,
    U32,
    Plan,
    Pointer,
    Span,
    Value,
    as_value,
    kernel,
    loop,
    minimum,
    scratch,
    select,
    split_index,
    subroutine,
    tasks,
)
from evenflame._kernels.gemm.problem import Operands, Problem, constant_panels
from evenflame._kernels.matrices import with_dense_rows
from evenflame._kernels.microkernel import Tile, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import column_pointers, vector_of
from evenflame._kernels.transpose import load_columns, transposed

MOST_STREAMING_ROWS = 16

_LINE_BYTES = 64
_COLUMNS_AT_ONCE = 16
_WIDE_LANES = 16
_BYTES_AHEAD = 4096
_COLUMN_BYTES_AHEAD = 192
"""The straight line reaches only the L2 cache, so each column is prefetched again from there."""


class _Ahead(NamedTuple):
    """A subroutine argument: the memory to prefetch while one pass goes over one block of terms."""

    start: Any
    step: Any
    """The bytes to move on for each line that is read. Several passes over a block share its prefetching."""

    def after(self, lines: Value | int) -> _Ahead:
        return self._replace(start=self.start + lines * self.step)

    def fetch(self) -> None:
        self.start.prefetch(cache_level=2)


def _terms_of_line(columns: Sequence[Pointer], tile: Tile, rows: Sequence[Pointer], ahead: _Ahead) -> None:
    """Add the terms that one cache line of each column holds, turning them so that each lane has one column."""
    element = columns[0].element
    terms = _LINE_BYTES // element.size
    # Two bfloat16s turn as one word, which halves the shuffles, and a shift or a mask then widens each.
    is_paired = element is BF16
    sources = [column.cast(U32) for column in columns] if is_paired else columns
    count = _LINE_BYTES // sources[0].element.size
    # Wide vectors take whole lines, since 16 columns that are a power of two apart do not fit in one set of the cache.
    piece = len(columns) if len(columns) == _WIDE_LANES else min(4, count)
    for first in range(0, count, piece):
        if piece == _WIDE_LANES:
            vectors = transposed([source[Span(first, piece)] for source in sources])
        else:
            vectors = load_columns([source + first for source in sources], piece)
        if is_paired:
            vectors = [half.bits_as(F32) for pair in vectors for half in (pair << 16, pair & 0xFFFF0000)]
        for term, vector in enumerate(vectors, 2 * first if is_paired else first):
            # Spread out, since a burst of prefetches would stall the arithmetic.
            for line in range(term * len(columns) // terms, (term + 1) * len(columns) // terms):
                ahead.after(line).fetch()
                (columns[line].cast(U8) + _COLUMN_BYTES_AHEAD).prefetch()
            tile.multiply_add([row + term for row in rows], [vector])


@subroutine
def _block_by_column(
    rows: Sequence[Pointer],
    columns: Sequence[Pointer],
    terms: Value,
    sums: Pointer,
    opens_group: Value,
    ahead: _Ahead,
    *,
    shape: TileShape,
) -> None:
    per_line = _LINE_BYTES // columns[0].element.size
    groups = [columns[first : first + shape.lanes] for first in range(0, shape.columns, shape.lanes)]
    tiles = [Tile(shape._replace(vectors=1)) for _ in groups]
    lines = split_index(terms, per_line)[0]
    for line in loop(lines):
        k = line * per_line
        for position, (group, tile) in enumerate(zip(groups, tiles, strict=True)):
            share = ahead.after(line * len(columns) + position * shape.lanes)
            _terms_of_line([column + k for column in group], tile, [row + k for row in rows], share)
    for k in loop(lines * per_line, terms):
        for group, tile in zip(groups, tiles, strict=True):
            tile.multiply_add([row + k for row in rows], [vector_of([column[k] for column in group])])
    for position, tile in enumerate(tiles):
        tile.add_to(sums + position * shape.lanes, shape.columns, opens_group)


@subroutine
def _block_of_panel(
    rows: Sequence[Pointer],
    panel: Pointer,
    terms: Value,
    sums: Pointer,
    opens_group: Value,
    ahead: _Ahead,
    *,
    shape: TileShape,
) -> None:
    lines_per_term = max(shape.columns * panel.element.size // _LINE_BYTES, 1)
    tile = Tile(shape)
    for k in loop(terms):
        for line in range(lines_per_term):
            ahead.after(k * lines_per_term).after(line).fetch()
        tile.multiply_add([row + k for row in rows], panel + k * shape.columns)
    tile.add_to(sums, shape.columns, opens_group)


@kernel
def _streaming_gemm(operands: Operands, chunks: Value, passes: Value, *, shape: TileShape, is_packed: bool) -> None:
    """A task takes one tile's columns. Each pass over a block of their terms takes one tile's rows of `left`."""
    sums, size = scratch(shape.element), passes * shape.rows * shape.columns
    term_bytes = shape.columns * operands.right.data.element.size
    step = split_index(as_value(min(_LINE_BYTES, term_bytes) if is_packed else _LINE_BYTES), passes)[0]
    for task in tasks():
        batch, chunk = split_index(task, chunks)
        left, right, destination = operands.member(batch)
        first = chunk * shape.columns
        right, columns = right.at(0, first), minimum(shape.columns, operands.columns - first)
        # The last task has nothing to prefetch, so it goes over what is cached already.
        following = right.at(0, select(chunk + 1 < chunks, shape.columns, -shape.columns)).data.cast(U8) + _BYTES_AHEAD
        for block in ordered_blocks(operands.depth, sums, size):
            terms = block.stop - block.start
            for turn in loop(passes):
                top = turn * shape.rows
                rows = column_pointers(left.at(0, block.start).transposed, top, shape.rows, operands.rows)
                done = block.start * term_bytes + split_index(turn * terms * term_bytes, passes)[0]
                arguments = terms, sums + top * shape.columns, block.opens_group
                if is_packed:
                    distance = select(passes == 1, _BYTES_AHEAD, terms * term_bytes)
                    ahead = _Ahead(right.data.cast(U8) + (done + distance), step)
                    _block_of_panel(rows, right.at(block.start).data, *arguments, ahead, shape=shape)
                else:
                    starts = column_pointers(right.at(block.start), 0, shape.columns, columns)
                    _block_by_column(rows, starts, *arguments, _Ahead(following + done, step), shape=shape)
        for row in loop(operands.rows):
            destination.at(row, first).store_run(sums + row * shape.columns, columns)


def streaming_gemm(plan: Plan, problem: Problem, *, is_packed: bool) -> None:
    """For floats. `right` must be a constant, which is then packed once, or else have dense columns."""
    shape = tile_shape(plan.target, problem.element)
    if is_packed:
        problem = replace(problem, right=constant_panels(plan, problem))
    else:
        # One row in one vector would be a single chain of multiply-adds, each waiting for the last.
        vectors = max(_COLUMNS_AT_ONCE // plan.target.lanes(F32), 2 if problem.rows == 1 else 1)
        shape = shape._replace(rows=plan.target.registers // (4 if vectors < 4 else 8), vectors=vectors)
    passes = -(-problem.rows // shape.rows)
    # Few heights, since each is a kernel to compile. A spare row repeats the last one.
    needed = -(-problem.rows // passes)
    shape = shape._replace(rows=next(rows for rows in (1, 4, shape.rows) if needed <= rows))
    problem = replace(problem, left=with_dense_rows(plan, problem.left, problem.element))
    chunks = -(-problem.columns // shape.columns)
    plan.launch(
        _streaming_gemm(Operands.of(plan, problem), chunks, passes, shape=shape, is_packed=is_packed),
        tasks=problem.batch_count * chunks,
        cost=50 + problem.depth * shape.vectors * (4 + passes * shape.rows / 2),
        scratch=sum_levels(problem.depth) * passes * shape.rows * shape.columns * shape.element.size,
    )
