"""The blocked GEMM. A task computes one MC x NC cache block of the output, KC = `BLOCK` terms at a time.

A packed block of `right` stays in the L2 cache while the task's rows of `left` stream past it, one register tile's rows
at a time. Each operand is packed just before its first use, and prefetched during the arithmetic that precedes that.
docs/internals.md has a picture.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from evenflame._codegen.builder import (
    Plan,
    Pointer,
    Span,
    Value,
    branches,
    first_lanes,
    kernel,
    loop,
    minimum,
    scratch,
    select,
    spans,
    split_index,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.gemm.blocking import PACKED_ROW, Blocking, choose_blocking, suits_reading_in_place
from evenflame._kernels.gemm.problem import Operands, Problem, constant_panels
from evenflame._kernels.macrokernel import multiply_across
from evenflame._kernels.matrices import Layout, Matrix, either, layout_of, with_dense_rows
from evenflame._kernels.microkernel import BLOCK, Block, TileShape, blocks_of, close_block, tile_shape
from evenflame._kernels.packing import pack_panel, pack_whole_panels
from evenflame._kernels.prefetch import Prefetcher

_Layouts = tuple[Layout, Layout | Literal["panels", "in_place"]]
"""Of `left` and `right`. The second may be packed already, or have dense rows that are read where they lie."""

_TILES_IN_BAND = 8  # Their rows fill whole cache lines of a `left` with dense columns.


@subroutine
def _copy_rows(source: Matrix, rows: Value, depth: Value, out: Pointer, *, lanes: int) -> None:
    for row in loop(rows):
        for span in spans(depth, lanes=lanes):
            out[Span(row * PACKED_ROW + span.start, lanes)] = source.at(row).data[span]


@subroutine
def _pack_band(source: Matrix, rows: Value, depth: Value, out: Pointer, *, height: int) -> None:
    """Make panels of a matrix with dense columns. Each store runs over into the place of the next."""
    lanes = 1 << (height - 1).bit_length()
    whole = _TILES_IN_BAND * height
    for is_whole in branches(rows >= whole + lanes):
        for k in loop(depth):
            for top in range(0, whole, height) if is_whole else loop(0, minimum(rows, whole), height):
                span = Span(top, lanes, None if is_whole else first_lanes(rows - top, lanes))
                (out + k * height)[Span(top * PACKED_ROW, lanes)] = source.at(0, k).data[span]


class _CacheBlock:
    """Generates the code of one task: an MC x NC block of the output."""

    def __init__(
        self,
        operands: Operands,
        blocking: Blocking,
        task: Value,
        shape: TileShape,
        layouts: _Layouts,
    ) -> None:
        self.blocking, self.depth, self.shape = blocking, operands.depth, shape
        self.left_layout, self.right_layout = layouts
        band, across = split_index(task, blocking.across)
        batch, down = split_index(band, blocking.down)
        left, right, destination = operands.member(batch)
        top, first = down * blocking.mc, across * blocking.nc
        self.rows = minimum(blocking.mc, operands.rows - top)
        self.columns = minimum(blocking.nc, operands.columns - first)
        self.left, self.right = left.at(top), right.at(0, first)
        self.destination: Destination = destination.at(top, first)
        self.packed_right = scratch(shape.element)
        self.packed_left, self.sums = self.packed_right + blocking.left_offset, self.packed_right + blocking.sums_offset

    def multiply_packed_block(self, block: Block, column: Value) -> None:
        """Pack the KC terms of `right` that start at `column`, and multiply all the task's rows of `left` by them."""
        shape, blocking, depth = self.shape, self.blocking, block.stop - block.start
        tiles = split_index(self.rows + (shape.rows - 1), shape.rows)[0]
        columns, is_last = minimum(self.columns - column, blocking.packed_columns), block.stop == self.depth
        panels = self._right_panels(block, column, columns)
        upcoming, lines, length = self._next_packed_block(block, column + blocking.packed_columns)
        # Tiles share the fetching. Packed panels are few and long, so each tile takes a piece of every one.
        is_packed = self.right_layout == "panels"
        share = split_index((length if is_packed else lines) + tiles - 1, tiles)[0]
        all_sums = self.sums + column * tiles * blocking.sums_per_column
        for tile in loop(tiles):
            top, prefetcher = tile * shape.rows, Prefetcher(blocking.prefetches != 0)
            rows, out = minimum(self.rows - top, shape.rows), self.destination.at(top, column)
            with when(is_last & (out.strides[1][0] == 1)):
                prefetcher.add(Matrix(out.data[0], out.strides[0][0], 1), rows, columns)
            # An epilogue's operand that differs from row to row, such as a residual, may have to come from memory too.
            for start, row_stride, access in list(zip(out.data, out.strides[0], out.accesses, strict=True))[1:]:
                if access == "dense":
                    with when(is_last & (row_stride != 0)):
                        prefetcher.add(Matrix(start, row_stride, 1), rows, columns)
            left = self._left_rows(block, column, tile, prefetcher)
            if is_packed:
                prefetcher.add(upcoming.at(0, tile * share), lines, share)
            else:
                prefetcher.add(upcoming.at(tile * share), minimum(share, lines - tile * share), length)
            sums = Matrix(
                all_sums + tile * blocking.packed_columns * blocking.sums_per_column, blocking.packed_columns, 1
            )
            with when(blocking.prefetches_sums != 0):
                following = sums.moved(blocking.packed_columns * blocking.sums_per_column)
                prefetcher.add(following, 1, shape.rows * blocking.packed_columns)
            finished = self._finished_by_tiles(out, rows, columns)
            multiply_across(
                *(left, *panels, sums, (rows, depth, columns), block.opens_group, prefetcher.lines, finished),
                shape=shape,
                left_in_panels=self.left_layout == "by_column",
            )
            close_block(block, self.depth, sums.data, shape.rows * blocking.packed_columns)
            with when(is_last):
                done = finished[1] if finished else 0
                for row in loop(rows):
                    self._store_row(sums.at(row, done).data, columns - done, out.at(row, done))

    def _finished_by_tiles(self, out: Destination, rows: Value, columns: Value) -> tuple[Matrix, Value] | None:
        """The output, and how many columns of it tiles can write themselves."""
        if out.steps or out.data[0].element is not self.shape.element:
            return None
        (row_stride,), (column_stride,) = out.strides
        suits = (self.blocking.stores_tiles != 0) & (column_stride == 1) & ((rows & 1) == 0)
        return Matrix(out.data[0], row_stride, 1), select(suits, columns & -self.shape.columns, 0)

    def _store_row(self, totals: Pointer, columns: Value, out: Destination) -> None:
        below = out.at(1).data[0]
        for span in spans(columns, lanes=self.shape.lanes):
            (below + span.start).prefetch()
            out.store(span, totals[span])

    def _right_panels(self, block: Block, column: Value, columns: Value) -> tuple[Matrix, Pointer | None]:
        source, width, depth = self.right.at(block.start, column), self.shape.columns, block.stop - block.start
        if self.right_layout == "panels":
            return source, None
        packed, in_place = Matrix(self.packed_right, width, depth), self.right_layout == "in_place"
        layout = "by_row" if in_place else self.right_layout
        unpacked = columns & -width if layout == "by_row" else 0
        if self.right_layout == "by_row":
            pack_whole_panels(source, depth, unpacked, packed.data, width=width)
        for first in loop(unpacked, columns, width):
            panel = packed.at(0, first).data
            pack_panel(source.at(0, first), depth, columns - first, panel, width=width, layout=layout)
        return (source, packed.at(0, unpacked).data) if in_place else (packed, None)

    def _next_packed_block(self, block: Block, column: Value) -> tuple[Matrix, Value, Value]:
        """The part of `right` to prefetch, as dense lines, their number and their length.

        After one cache block, a thread most often takes the one beside it.
        """
        ends_block, is_last_block = column >= self.columns, block.stop == self.depth
        row = select(ends_block, select(is_last_block, 0, block.stop), block.start)
        start = self.right.at(row, select(ends_block & ~is_last_block, 0, column))
        depth, columns = minimum(self.depth - row, BLOCK), self.blocking.packed_columns
        if self.right_layout == "panels":
            width = self.shape.columns
            return Matrix(start.data, width * start.column_stride, 1), split_index(columns, width)[0], depth * width
        return (start.transposed, columns, depth) if self.right_layout == "by_column" else (start, depth, columns)

    def _left_rows(self, block: Block, column: Value, tile: Value, prefetcher: Prefetcher) -> Matrix:
        height, depth = self.shape.rows, block.stop - block.start
        top = tile * height
        # If `right` is packed in one go, no packed row is read twice, so one band's space serves and stays in cache.
        place = select(self.columns > self.blocking.packed_columns, tile, tile & (_TILES_IN_BAND - 1))
        source, packed = self.left.at(top, block.start), self.packed_left + place * (height * PACKED_ROW)
        if self.left_layout == "by_column":
            with when(column == 0):
                band, turn, share = _TILES_IN_BAND * height, tile & (_TILES_IN_BAND - 1), BLOCK // _TILES_IN_BAND
                with when(turn == 0):
                    _pack_band(source, self.rows - top, depth, packed, height=height)
                upcoming = self._left_after(block, top - turn * height + band).transposed
                prefetcher.add(upcoming.at(turn * share), share, band)
            return Matrix(packed, 1, height)
        is_copied = self.blocking.copies_left != 0
        with when(is_copied & (column == 0)):
            _copy_rows(source, minimum(self.rows - top, height), depth, packed, lanes=self.shape.lanes)
        with when(~is_copied | (column == 0)):
            prefetcher.add(self._left_after(block, top + height), height, depth)
        return either(~is_copied, source, Matrix(packed, PACKED_ROW, 1))

    def _left_after(self, block: Block, top: Value) -> Matrix:
        """The rows to prefetch. After the task's last row comes its first again, with the next KC terms."""
        wraps = (top >= self.rows) & (block.stop < self.depth)
        return self.left.at(select(wraps, 0, top), select(wraps, block.stop, block.start))


@kernel
def _blocked_gemm(operands: Operands, blocking: Blocking, *, shape: TileShape, layouts: _Layouts) -> None:
    for task in tasks():
        cache_block = _CacheBlock(operands, blocking, task, shape, layouts)
        for block in blocks_of(operands.depth):
            for column in loop(0, cache_block.columns, blocking.packed_columns):
                cache_block.multiply_packed_block(block, column)


def blocked_gemm(plan: Plan, problem: Problem, right_is_constant: bool) -> None:
    shape = tile_shape(plan.target, problem.element)
    if layout_of(problem.left) == "scattered":
        problem = replace(problem, left=with_dense_rows(plan, problem.left))
    in_place = suits_reading_in_place(problem)
    layouts = (
        layout_of(problem.left),
        "panels" if right_is_constant else "in_place" if in_place else layout_of(problem.right),
    )
    if right_is_constant:
        problem = replace(problem, right=constant_panels(plan, problem))
    blocking, scratch_elements = choose_blocking(problem, shape)
    plan.launch(
        _blocked_gemm(Operands.of(plan, problem), blocking, shape=shape, layouts=layouts),
        tasks=problem.batch_count * blocking.down * blocking.across,
        cost=100 + blocking.mc * blocking.nc * (problem.depth + 4) / (2 * shape.lanes),
        scratch=scratch_elements * shape.element.size,
    )
