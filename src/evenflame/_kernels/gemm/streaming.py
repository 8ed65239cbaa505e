"""GEMV, and GEMM with a few rows, for weights that must come from memory: the step of a language model.

The arithmetic takes less time than reading the weights does, so the order of the reads sets the pace. A core reads
fastest from several long streams at once, since its prefetchers run ahead in each and need a few pages to get going.
Neighbouring columns would be short streams. So each lane of a vector walks through its own strip of consecutive
columns, one column to a task. 16-bit weights stay 16 bits wide until they are in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import (
    F32,
    U8,
    Plan,
    Pointer,
    Value,
    as_value,
    kernel,
    loop,
    minimum,
    round_up,
    scratch,
    select,
    split_index,
    subroutine,
    tasks,
    when,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.gemm.by_column import multiply_columns
from evenflame._kernels.gemm.problem import Operands, Problem, constant_panels
from evenflame._kernels.iteration import Dim
from evenflame._kernels.matrices import Matrix, swapped, with_dense_rows
from evenflame._kernels.microkernel import Tile, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import column_pointers, in_panels

MOST_STREAMING_ROWS = 16

_MOST_TILE_ROWS = 8
_COLUMN_BYTES_AHEAD = 512
_PANEL_BYTES_AHEAD = 4096
_CACHE_WAY_BYTES = 4096


@kernel
def _streaming_gemm(operands: Operands, sections: Value, strip: Value, *, shape: TileShape) -> None:
    """A section is one strip of columns for each lane, and a task takes one column from each of them.

    `left` is packed in panels of one tile's rows.
    """
    for task in tasks():
        number, position = split_index(task, strip)
        batch, section = split_index(number, sections)
        first, size = section * (strip * shape.columns) + position, (operands.rows, operands.depth, operands.columns)
        multiply_strips(*operands.member(batch), size, first, strip, shape)


def multiply_strips(
    left: Matrix,
    right: Matrix,
    destination: Destination,
    size: tuple[Any, ...],
    first: Value,
    strip: Value,
    shape: TileShape,
) -> None:
    """One task: the column `first`, and its like in each of the next strips."""
    (rows, depth, columns), sums = size, scratch(shape.element)
    distance = _COLUMN_BYTES_AHEAD // right.data.element.size
    with when(first < columns):
        count = minimum(shape.columns, split_index(columns - first + (strip - 1), strip)[0])
        strips = right.at(0, first)._replace(column_stride=right.column_stride * strip)
        starts = column_pointers(strips, 0, shape.columns, count)
        multiply_columns(left.data, starts, (round_up(rows, shape.rows), depth), sums, distance, shape)
        for row in loop(rows):
            destination.at(row, first).store_run(sums + row * shape.columns, count)


@subroutine
def _block_of_panel(
    rows: Sequence[Pointer],
    panel: Pointer,
    terms: Value,
    sums: Pointer,
    opens_group: Value,
    ahead: tuple[Pointer, Value],
    *,
    shape: TileShape,
) -> None:
    """`ahead` is where to prefetch from, and the bytes to move on for each line that is read."""
    lines_per_term = max(shape.columns * panel.element.size // LINE_BYTES, 1)
    tile, (start, step) = Tile(shape), ahead
    for k in loop(terms):
        for line in range(lines_per_term):
            (start + k * lines_per_term * step + line * step).prefetch(cache_level=2)
        tile.multiply_add([row + k for row in rows], panel + k * shape.columns)
    tile.add_to(sums, shape.columns, opens_group)


@kernel
def _streaming_packed_gemm(operands: Operands, chunks: Value, passes: Value, *, shape: TileShape) -> None:
    """A task takes one panel. The passes over a block of its terms share the prefetching of the next block."""
    sums, size = scratch(shape.element), passes * shape.rows * shape.columns
    term_bytes = shape.columns * operands.right.data.element.size
    step = split_index(as_value(min(LINE_BYTES, term_bytes)), passes)[0]
    for task in tasks():
        batch, chunk = split_index(task, chunks)
        left, right, destination = operands.member(batch)
        first = chunk * shape.columns
        right, columns = right.at(0, first), minimum(shape.columns, operands.columns - first)
        for block in ordered_blocks(operands.depth, sums, size):
            terms = block.stop - block.start
            for turn in loop(passes):
                top = turn * shape.rows
                rows = column_pointers(left.at(0, block.start).transposed, top, shape.rows, operands.rows)
                done = block.start * term_bytes + split_index(turn * terms * term_bytes, passes)[0]
                distance = select(passes == 1, _PANEL_BYTES_AHEAD, terms * term_bytes)
                ahead, place = (right.data.cast(U8) + (done + distance), step), sums + top * shape.columns
                _block_of_panel(rows, right.at(block.start).data, terms, place, block.opens_group, ahead, shape=shape)
        for row in loop(operands.rows):
            destination.at(row, first).store_run(sums + row * shape.columns, columns)


def tile_by_column(problem: Problem, lanes: int) -> TileShape:
    # Few heights, since each is a kernel to compile.
    rows = 1 if problem.rows == 1 else 4 if problem.rows <= 4 else _MOST_TILE_ROWS
    # Eight streams read fastest, but one row of 16-bit weights needs more chains of multiply-adds to keep up with them.
    # Sixteen are too many if they lie whole ways apart, since they then all fall in one set of the L1 cache.
    size = problem.right.element.size
    streams = 16 if rows == 1 and size == 2 and problem.right.strides[-1] * size % _CACHE_WAY_BYTES else 8
    return TileShape(F32, rows, -(-streams // lanes), lanes)


def strip_columns(problem: Problem, lanes: int) -> int:
    """As many as leave each thread a section of its own."""
    sections = -(-get_num_threads() // problem.batch_count)
    strip = -(-problem.columns // (sections * lanes))
    # Strips that start a multiple of half a way apart would all compete for two sets of the cache.
    distance = strip * problem.right.strides[-1] * problem.right.element.size
    return strip + 1 if strip % 2 == 0 and distance % (_CACHE_WAY_BYTES // 2) == 0 else strip


def in_strips(plan: Plan, problem: Problem, strip: int, lanes: int) -> Operands:
    """Their destination gains a last dim, which steps from a column to its like in the next strip."""
    outputs = problem.epilogue.buffers(problem.out)
    steps = [(problem.rows, -2, 1), (problem.columns, -1, 1), (lanes, -1, strip)]
    dims = [Dim(size, tuple(x.strides[dim] * step for x in outputs)) for size, dim, step in steps]
    return Operands.of(plan, problem)._replace(destination=Destination.of(problem.out, problem.epilogue, dims))


def streaming_gemm(plan: Plan, problem: Problem) -> None:
    """For floats. `right` must have dense columns."""
    shape = tile_by_column(problem, plan.target.lanes(F32))
    if shape.rows == 1:
        left = with_dense_rows(plan, problem.left, F32)
    else:
        left = swapped(in_panels(plan, swapped(problem.left), F32, shape.rows))
    strip = strip_columns(problem, shape.columns)
    sections, rows = -(-problem.columns // (strip * shape.columns)), round_up(problem.rows, shape.rows)
    operands = in_strips(plan, replace(problem, left=left), strip, shape.columns)
    plan.launch(
        _streaming_gemm(operands, sections, strip, shape=shape),
        tasks=problem.batch_count * sections * strip,
        cost=50 + problem.depth * shape.vectors * (4 + rows / 2),
        scratch=sum_levels(problem.depth) * rows * shape.columns * F32.size,
    )


def streaming_packed_gemm(plan: Plan, problem: Problem) -> None:
    """For floats. `right` must be a constant, which is packed once."""
    shape = tile_shape(plan.target, problem.element)
    passes = -(-problem.rows // shape.rows)
    # Few heights, since each is a kernel to compile. A spare row repeats the last one.
    needed = -(-problem.rows // passes)
    shape = shape._replace(rows=next(rows for rows in (1, 4, shape.rows) if needed <= rows))
    left, right = with_dense_rows(plan, problem.left, problem.element), constant_panels(plan, problem)
    chunks = -(-problem.columns // shape.columns)
    plan.launch(
        _streaming_packed_gemm(
            Operands.of(plan, replace(problem, left=left, right=right)), chunks, passes, shape=shape
        ),
        tasks=problem.batch_count * chunks,
        cost=50 + problem.depth * shape.vectors * (4 + passes * shape.rows / 2),
        scratch=sum_levels(problem.depth) * passes * shape.rows * shape.columns * shape.element.size,
    )
