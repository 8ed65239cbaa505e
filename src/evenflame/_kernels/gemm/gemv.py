"""GEMV, and GEMMs with only a few rows of `left`.

Each element of `right` is used so seldom that memory bandwidth sets the pace, and packing it on each run would not pay.
There is a kernel for each way that `right` can lie: with dense columns, with dense rows, or packed ahead of time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evenflame._codegen.builder import (
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    constant,
    fma,
    kernel,
    loop,
    minimum,
    round_up,
    scratch,
    select,
    spans,
    split_index,
    subroutine,
    target,
    tasks,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.gemm.problem import Operands, Problem, constant_panels
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.microkernel import BLOCK, Tile, TileShape, join_parts, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import column_pointers, rows_of_columns

MOST_ROWS = 4
MOST_STREAMED_ROWS = 8

_PANELS_AT_ONCE = 6
_BYTES_AHEAD = 512
_CHAINS_IN_CACHE = 4096
_FEWEST_CHUNK_COLUMNS = 256


@kernel
def _gemv_by_column(operands: Operands, chunks: Value, *, shape: TileShape, is_paired: bool) -> None:
    """Transpose `right` in registers. If `is_paired`, each column has its own row of `left`."""
    size = shape.rows * shape.columns
    parts = scratch(shape.element)
    sums = parts + size * (operands.depth // BLOCK + 1)
    for task in tasks():
        batch, chunk = split_index(task, chunks)
        left, right, destination = operands.member(batch)
        first = chunk * shape.columns
        left, right = left.at(first) if is_paired else left, right.at(0, first)
        columns = minimum(shape.columns, operands.columns - first)
        if is_paired:
            _sum_paired_blocks(left, right, parts, operands.depth, columns, shape)
        else:
            sum_blocks(left, right, parts, (operands.rows, operands.depth, columns), shape)
        join_parts(parts, size, operands.depth, sums, size, BLOCK)
        for row in loop(operands.rows):
            destination.at(row, first).store_run(sums + row * shape.columns, columns)


def sum_blocks(left: Matrix, right: Matrix, parts: Pointer, size: tuple[Value, Value, Value], shape: TileShape) -> None:
    """Each vector of columns takes a different block: at one offset, they would all compete for a few cache sets."""
    rows, depth, columns = size
    whole = depth // BLOCK
    factors = column_pointers(left.transposed, 0, shape.rows, rows)
    groups = [column_pointers(right, first, shape.lanes, columns) for first in range(0, shape.columns, shape.lanes)]
    for turn in loop(whole + 1):
        blocks = [turn, select(turn == whole, turn, select(turn + 1 == whole, 0, turn + 1))]
        sides = [
            _Side(
                [row + block * BLOCK for row in factors],
                [column + block * BLOCK for column in groups[side]],
                parts + (block * shape.rows * shape.columns + side * shape.lanes),
            )
            for side, block in enumerate(blocks)
        ]
        _sum_sides(sides, minimum(BLOCK, depth - turn * BLOCK), shape=shape)


class _Side(NamedTuple):
    """One block of one vector of columns."""

    rows: Sequence[Pointer]
    columns: Sequence[Pointer]
    sums: Pointer


@subroutine  # Or LLVM works out all these pointers afresh inside the loop.
def _sum_sides(sides: Sequence[_Side], depth: Value, *, shape: TileShape) -> None:
    tiles = [Tile(shape._replace(vectors=1)) for _ in sides]
    for k, vectors in rows_of_columns([side.columns for side in sides], depth):
        for tile, side, vector in zip(tiles, sides, vectors, strict=True):
            tile.multiply_add([row + k for row in side.rows], [vector.to(shape.element)])
    for tile, side in zip(tiles, sides, strict=True):
        tile.add_to(side.sums, shape.columns, opens_group=True)


def _sum_paired_blocks(
    left: Matrix, right: Matrix, parts: Pointer, depth: Value, columns: Value, shape: TileShape
) -> None:
    for start in loop(0, depth + 1, BLOCK):
        groups = [column_pointers(matrix.at(start), 0, shape.lanes, columns) for matrix in (left.transposed, right)]
        _sum_pairs(groups, minimum(BLOCK, depth - start), parts + start // BLOCK * shape.lanes)


@subroutine
def _sum_pairs(groups: Sequence[Sequence[Pointer]], depth: Value, sums: Pointer) -> None:
    chain = Variable(constant(0, sums.element, len(groups[0])))
    for _, (x, y) in rows_of_columns(groups, depth):
        chain.value = fma(x.to(sums.element), y.to(sums.element), chain.value)
    sums[Span(0, len(groups[0]))] = chain.value


@kernel
def _gemv_by_row(operands: Operands, chunks: Value, width: Value, *, shape: TileShape) -> None:
    for task in tasks():
        batch, chunk = split_index(task, chunks)
        left, right, destination = operands.member(batch)
        first = chunk * width
        size = operands.rows, operands.depth, minimum(width, operands.columns - first)
        multiply_by_row(left, right.at(0, first), destination.at(0, first), size, width, shape)


def multiply_by_row(
    left: Matrix, right: Matrix, destination: Destination, sizes: tuple[Value, ...], width: Value, shape: TileShape
) -> None:
    """Stream along a few rows of `right` at a time, with the chains in memory. There are at most `width` columns."""
    rows, depth, columns = sizes
    size, step = shape.rows * width, 8 if shape.rows == 1 else max(3, target().registers * 3 // 4 // shape.rows)
    chains = Matrix(scratch(shape.element), width, 1)
    sums = chains.data + size
    factors = column_pointers(left.transposed, 0, shape.rows, rows)
    for block in ordered_blocks(depth, sums, size):
        for start in loop(0, size, shape.lanes):
            chains.data[Span(start, shape.lanes)] = 0
        whole = block.stop - split_index(block.stop - block.start, step)[1]
        for k in loop(block.start, whole, step):
            _extend_chains(chains, [start + k for start in factors], right.at(k), step, columns, shape)
        for k in loop(whole, block.stop):
            _extend_chains(chains, [start + k for start in factors], right.at(k), 1, columns, shape)
        for start in loop(0, size, shape.lanes):
            span = Span(start, shape.lanes)
            sums[span] = select(block.opens_group, 0, sums[span]) + chains.data[span]
    for row in loop(rows):
        destination.at(row).store_run(sums + row * width, columns)


def _extend_chains(
    chains: Matrix, factors: Sequence[Pointer], right: Matrix, terms: int, columns: Value, shape: TileShape
) -> None:
    splats = [[start[term].to(shape.element).splat(shape.lanes) for term in range(terms)] for start in factors]
    for span in spans(columns, lanes=shape.lanes):
        vectors = [right.at(term).data[span].to(shape.element) for term in range(terms)]
        whole = Span(span.start, span.lanes)
        for row, row_factors in enumerate(splats):
            chain = chains.at(row).data[whole]
            for factor, vector in zip(row_factors, vectors, strict=True):
                chain = fma(factor, vector, chain)
            chains.at(row).data[whole] = chain


@kernel
def _gemv_packed(operands: Operands, chunks: Value, *, shape: TileShape, panel_width: int) -> None:
    """One row times several panels at once: memory is fastest when read in a few streams."""
    sums = scratch(shape.element)
    for task in tasks():
        batch, chunk = split_index(task, chunks)
        left, right, destination = operands.member(batch)
        first, last = chunk * shape.columns, (operands.columns - 1) & -panel_width
        panels = [right.at(0, minimum(first + column, last)).data for column in range(0, shape.columns, panel_width)]
        pieces = [Span(start, shape.lanes) for start in range(0, panel_width, shape.lanes)]
        for block in ordered_blocks(operands.depth, sums, shape.columns):
            tile = Tile(shape)
            for k in loop(block.start, block.stop):
                for x in panels:
                    for line in range(0, panel_width, LINE_BYTES // x.element.size):
                        (x + (k * panel_width + line + _BYTES_AHEAD // x.element.size)).prefetch()
                tile.multiply_add([left.data + k], [x[piece + k * panel_width] for x in panels for piece in pieces])
            tile.add_to(sums, shape.columns, block.opens_group)
        destination.at(0, first).store_run(sums, minimum(shape.columns, operands.columns - first))


def gemv_packed(plan: Plan, problem: Problem) -> None:
    """`left` must be one dense row, and `right` a constant."""
    panel = tile_shape(plan.target, problem.element)
    shape = panel._replace(rows=1, vectors=_PANELS_AT_ONCE * panel.vectors)
    chunks = -(-problem.columns // shape.columns)
    operands = Operands.of(plan, replace(problem, right=constant_panels(plan, problem)))
    plan.launch(
        _gemv_packed(operands, chunks, shape=shape, panel_width=panel.columns),
        tasks=problem.batch_count * chunks,
        cost=50 + problem.depth * shape.vectors,
        scratch=sum_levels(problem.depth) * shape.columns * shape.element.size,
    )


def transposing_shape(element: Scalar, rows: int) -> TileShape:
    """The same on every target: wider vectors would read more streams than a cache can hold apart."""
    return TileShape(element, rows, vectors=2, lanes=32 // element.size)


def gemv_by_column(plan: Plan, problem: Problem, *, is_paired: bool = False) -> None:
    """The rows of `left` and the columns of `right` must be dense."""
    element = problem.element
    shape = transposing_shape(element, _rows_of_code(problem))._replace(vectors=1 if is_paired else 2)
    chunks = -(-problem.columns // shape.columns)
    plan.launch(
        _gemv_by_column(Operands.of(plan, problem), chunks, shape=shape, is_paired=is_paired),
        tasks=problem.batch_count * chunks,
        cost=50 + 5 * problem.depth,
        scratch=(problem.depth // BLOCK + 1 + sum_levels(problem.depth)) * shape.rows * shape.columns * element.size,
    )


def width_by_row(problem: Problem, shape: TileShape) -> int:
    """How many columns a task takes."""
    for_threads = min(get_num_threads() // problem.batch_count, problem.columns // _FEWEST_CHUNK_COLUMNS)
    parts = max(-(-problem.columns * shape.rows // _CHAINS_IN_CACHE), for_threads)
    return round_up(-(-problem.columns // parts), shape.lanes)


def gemv_by_row(plan: Plan, problem: Problem) -> None:
    """The rows of both `left` and `right` must be dense."""
    shape = TileShape(problem.element, _rows_of_code(problem), 1, plan.target.lanes(problem.element))
    width = width_by_row(problem, shape)
    chunks = -(-problem.columns // width)
    plan.launch(
        _gemv_by_row(Operands.of(plan, problem), chunks, width, shape=shape),
        tasks=problem.batch_count * chunks,
        cost=50 + 2 * problem.depth * width / shape.lanes,
        scratch=(1 + sum_levels(problem.depth)) * shape.rows * width * shape.element.size,
    )


def _rows_of_code(problem: Problem) -> int:
    """Spare rows repeat the last: memory sets the pace, so more variants would only cost compile time."""
    return next(rows for rows in (1, MOST_ROWS, 6, MOST_STREAMED_ROWS) if problem.rows <= rows)
