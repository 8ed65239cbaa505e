"""GEMM with some dozens of rows, as in a layer's pass over one sentence or a small batch.

Each element of `right` is then used so few times that moving it matters. The blocked GEMM packs many panels into the
L2 cache and reads them back for every tile. Here the roles are swapped: the rows of `left` stay in L2, and one panel at
a time is packed into the L1 cache and used by all the tiles, which meanwhile prefetch the next one's source.

    for each chunk of columns           a task
      for each KC = `BLOCK` terms
        for each panel                  packed now, unless `right` is a constant that was packed already
          for each tile's rows
"""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

from evenflame._codegen.builder import (
    I64,
    U8,
    Plan,
    Pointer,
    Value,
    Variable,
    cases,
    kernel,
    local_array,
    loop,
    minimum,
    round_up,
    scratch,
    select,
    split_index,
    subroutine,
    sym_max,
    tasks,
    when,
)
from evenflame._codegen.cpu_caches import LINE_BYTES, cache_bytes
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.gemm.blocking import is_aliasing
from evenflame._kernels.gemm.problem import Operands, Problem, constant_panels
from evenflame._kernels.macrokernel import even_tiles, multiply_terms, terms_per_fetch
from evenflame._kernels.matrices import Layout, Matrix, layout_of
from evenflame._kernels.microkernel import BLOCK, Tile, TileShape, blocks_of, close_block, sum_levels, tile_shape
from evenflame._kernels.packing import pack_panel

_FEWEST_TERMS = 64
_TASKS_PER_THREAD = 2

_RightLayout = Layout | Literal["panels"]


class PanelLines:
    """The cache lines that one block of any panel is packed from, as distances in bytes from its first element."""

    def __init__(self, right: Matrix, depth: Value, width: int, layout: _RightLayout) -> None:
        self.layout = layout
        size, terms = right.data.element.size, minimum(depth, BLOCK)
        is_turned = layout == "by_column"
        runs, length = (width, terms) if is_turned else (terms, width)
        stride = (right.column_stride if is_turned else right.row_stride) * size
        overhang = select(((right.data.address | stride) & (LINE_BYTES - 1)) != 0, LINE_BYTES, 0)
        most_lines = BLOCK * (width * size // LINE_BYTES + 2)
        self._offsets, count = local_array(I64, most_lines + BLOCK), Variable(0)
        for run in loop(runs):
            for byte in loop(0, length * size + overhang, LINE_BYTES):
                self._offsets[count.value] = run * stride + byte
                count.value += 1
        self._count = count.value
        # A tile prefetches at most one line for each term. Past the end of the list, that is the first line again.
        for spare in loop(terms):
            self._offsets[self._count + spare] = 0

    def after(self, lines: Value) -> Pointer:
        return self._offsets + minimum(lines, self._count)


@subroutine
def _multiply_tile(
    left: Matrix,
    panel: Pointer,
    sums: Pointer,
    size: tuple[Value, Value],
    opens_group: Value,
    upcoming: tuple[Pointer, Pointer],
    *,
    shape: TileShape,
) -> None:
    """`size` is the rows and the terms. `upcoming` is an address, and a list of distances from it to prefetch."""
    (rows, terms), (origin, offsets) = size, upcoming
    cursor = Variable(offsets.address)

    def fetch() -> None:
        (origin.cast(U8) + Pointer.at(cursor.value, I64)[0]).prefetch(cache_level=2)
        cursor.value += I64.size

    for height in cases(rows, range(1, shape.rows + 1)):
        tile = Tile(shape._replace(rows=height))
        multiply_terms(tile, left.data, [row * left.row_stride for row in range(height)], panel, terms, fetch)
        tile.add_to(sums, shape.columns, opens_group)


def multiply_chunk(
    matrices: tuple[Matrix, Matrix, Destination],
    size: tuple[Value, Value],
    columns: tuple[Value, Value],
    lines: PanelLines,
    sums_per_tile: Value,
    shape: TileShape,
) -> None:
    """One task. `size` is the rows and the terms, and `columns` the chunk's first and the one after its last."""
    (left, right, destination), (row_count, depth), (first, stop) = matrices, size, columns
    width, layout, packed = shape.columns, lines.layout, scratch(shape.element)
    for block in blocks_of(depth):
        terms, is_last = block.stop - block.start, block.stop == depth
        sums_offset = Variable(BLOCK * width)
        for column in loop(first, stop, width):
            source = right.at(block.start, column)
            if layout != "panels":
                pack_panel(source, terms, stop - column, packed, width=width, layout=layout)
            panel = source.data if layout == "panels" else packed
            # After the chunk's last panel comes its next block, and then most often the chunk beside it.
            is_chunk_done = column + width >= stop
            next_row = select(is_chunk_done, select(is_last, 0, block.stop), block.start)
            following = right.at(next_row, select(is_chunk_done & ~is_last, first, column + width)).data
            fetched = Variable(0)
            for top, height in even_tiles(row_count, shape):
                sums, upcoming = packed + sums_offset.value, (following, lines.after(fetched.value))
                rows = left.at(top, block.start)
                _multiply_tile(rows, panel, sums, (height, terms), block.opens_group, upcoming, shape=shape)
                close_block(block, depth, sums, shape.rows * width)
                with when(is_last):
                    for row in loop(height):
                        destination.at(top + row, column).store_run(sums + row * width, minimum(stop - column, width))
                sums_offset.value += sums_per_tile
                fetched.value += split_index(terms, terms_per_fetch(shape))[0]


@kernel
def _panelwise_gemm(
    operands: Operands,
    chunk_width: Value,
    chunks: Value,
    sums_per_tile: Value,
    *,
    shape: TileShape,
    layout: _RightLayout,
) -> None:
    size, lines = (operands.rows, operands.depth), PanelLines(operands.right, operands.depth, shape.columns, layout)
    for task in tasks():
        batch, chunk = split_index(task, chunks)
        first = chunk * chunk_width
        stop = minimum(first + chunk_width, operands.columns)
        multiply_chunk(operands.member(batch), size, (first, stop), lines, sums_per_tile, shape)


def most_rows(shape: TileShape) -> int:
    """A block of their terms stays in the L2 cache."""
    return cache_bytes(2) // (3 * BLOCK * shape.element.size)


def suits_panelwise(plan: Plan, problem: Problem, right_is_constant: bool) -> bool:
    """Whether a panel fits easily in the L1 cache and the rows in L2, and there are panels for all the threads."""
    shape, left, right = tile_shape(plan.target, problem.element), problem.left, problem.right
    block_bytes = BLOCK * shape.element.size
    if left.element is not shape.element or 2 * block_bytes * shape.columns > cache_bytes(1):
        return False
    # Dense rows that crowd into a few sets of the cache are better packed many panels at a time.
    layout = layout_of(right)
    is_quickly_packed = right_is_constant or layout == "by_column" or (layout == "by_row" and not is_aliasing(right))
    return (
        is_quickly_packed
        and layout_of(left) == "by_row"
        and problem.depth >= _FEWEST_TERMS
        and problem.columns >= _TASKS_PER_THREAD * get_num_threads() * shape.columns
        and problem.rows <= most_rows(shape)
    )


class Chunking(NamedTuple):
    """How the columns are cut into tasks."""

    width: int
    chunks: int
    sums_per_tile: int
    scratch_bytes: int


def chunking_of(rows: int, depth: int, columns: int, shape: TileShape) -> Chunking:
    threads = get_num_threads()
    # A chunk's sums may take half of the L2 cache.
    widest = sym_max(cache_bytes(2) // (2 * shape.element.size) // rows, shape.columns)
    chunks = round_up(-(-columns // widest), _TASKS_PER_THREAD * threads if threads > 1 else 1)
    width = round_up(-(-columns // chunks), shape.columns)
    # With a single block no sums are kept, so every tile uses the same place.
    sums_per_tile = (depth > BLOCK) * sum_levels(depth) * shape.rows * shape.columns
    tiles = -(-rows // shape.rows) * (width // shape.columns)
    scratch_elements = (BLOCK + shape.rows) * shape.columns + tiles * sums_per_tile
    return Chunking(width, -(-columns // width), sums_per_tile, scratch_elements * shape.element.size)


def panelwise_gemm(plan: Plan, problem: Problem, right_is_constant: bool) -> None:
    shape = tile_shape(plan.target, problem.element)
    layout = "panels" if right_is_constant else layout_of(problem.right)
    if right_is_constant:
        problem = replace(problem, right=constant_panels(plan, problem))
    chunking = chunking_of(problem.rows, problem.depth, problem.columns, shape)
    plan.launch(
        _panelwise_gemm(Operands.of(plan, problem), *chunking[:3], shape=shape, layout=layout),
        tasks=problem.batch_count * chunking.chunks,
        cost=100 + problem.rows * chunking.width * (problem.depth + 4) / (2 * shape.lanes),
        scratch=chunking.scratch_bytes,
    )
