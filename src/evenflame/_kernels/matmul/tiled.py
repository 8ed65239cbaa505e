"""The general matrix product. A task makes one patch of the output, a block of terms at a time.

A stretch of `right` stays in the second-level cache while the patch's rows of `left` pass by. Operands are packed
just before their first use, and fetched from memory during the arithmetic before that.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from evenflame._codegen.builder import (
    Plan,
    Pointer,
    Span,
    Value,
    as_value,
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
from evenflame._kernels.lookahead import Lookahead
from evenflame._kernels.matmul.patches import PACKED_ROW, Patches, cut_into_patches, suits_reading_in_place
from evenflame._kernels.matmul.problem import Operands, Problem, constant_panels
from evenflame._kernels.matrices import Layout, Matrix, either, layout_of, with_dense_rows
from evenflame._kernels.panels import pack_panel
from evenflame._kernels.product import BLOCK, Block, TileShape, blocks_of, close_block, tile_shape
from evenflame._kernels.tiles import multiply_across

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


class _Patch:
    """Writes the steps of one task."""

    def __init__(
        self,
        operands: Operands,
        patches: Patches,
        task: Value,
        shape: TileShape,
        layouts: _Layouts,
    ) -> None:
        self.patches, self.depth, self.shape = patches, operands.depth, shape
        self.left_layout, self.right_layout = layouts
        band, across = split_index(task, patches.across)
        batch, down = split_index(band, patches.down)
        left, right, destination = operands.member(batch)
        top, first = down * patches.height, across * patches.width
        self.rows = minimum(patches.height, operands.rows - top)
        self.columns = minimum(patches.width, operands.columns - first)
        self.left, self.right = left.at(top), right.at(0, first)
        self.destination: Destination = destination.at(top, first)
        self.packed_right = scratch(shape.element)
        self.packed_left, self.sums = self.packed_right + patches.left_offset, self.packed_right + patches.sums_offset

    def multiply_stretch(self, block: Block, column: Value) -> None:
        """Go down the patch, and for each tile's rows across the stretch that starts at `column`."""
        shape, patches, depth = self.shape, self.patches, block.stop - block.start
        tiles = split_index(self.rows + (shape.rows - 1), shape.rows)[0]
        columns, is_last = minimum(self.columns - column, patches.stretch), block.stop == self.depth
        panels = self._right_panels(block, column, columns)
        upcoming, lines, length = self._next_stretch(block, column + patches.stretch)
        share = split_index(lines + tiles - 1, tiles)[0]
        all_sums = self.sums + column * tiles * patches.sums_per_column
        for tile in loop(tiles):
            top, lookahead = tile * shape.rows, Lookahead(patches.looks_ahead != 0)
            rows, out = minimum(self.rows - top, shape.rows), self.destination.at(top, column)
            with when(is_last & (out.strides[1][0] == 1)):
                lookahead.add(Matrix(out.data[0], out.strides[0][0], 1), rows, columns)
            left = self._left_rows(block, column, tile, lookahead)
            lookahead.add(upcoming.at(tile * share), minimum(share, lines - tile * share), length)
            sums = Matrix(all_sums + tile * patches.stretch * patches.sums_per_column, patches.stretch, 1)
            finished = self._finished_by_tiles(out, rows, columns)
            multiply_across(
                *(left, *panels, sums, (rows, depth, columns), block.opens_group, lookahead.lines, finished),
                shape=shape,
                left_in_panels=self.left_layout == "by_column",
            )
            close_block(block, self.depth, sums.data, shape.rows * patches.stretch)
            with when(is_last):
                done = finished[1] if finished else 0
                for row in loop(rows):
                    self._store_row(sums.at(row, done).data, columns - done, out.at(row, done))

    def _finished_by_tiles(self, out: Destination, rows: Value, columns: Value) -> tuple[Matrix, Value] | None:
        """The output, and how many columns of it tiles can write themselves."""
        if out.steps or out.data[0].element is not self.shape.element:
            return None
        (row_stride,), (column_stride,) = out.strides
        suits = (self.patches.stores_tiles != 0) & (column_stride == 1) & ((rows & 1) == 0)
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
        unpacked, layout = (columns & -width, "by_row") if in_place else (0, self.right_layout)
        for first in loop(unpacked, columns, width):
            panel = packed.at(0, first).data
            pack_panel(source.at(0, first), depth, columns - first, panel, width=width, layout=layout)
        return (source, packed.at(0, unpacked).data) if in_place else (packed, None)

    def _next_stretch(self, block: Block, column: Value) -> tuple[Matrix, Value, Value]:
        """Its dense lines, their number and length. After a patch, a thread most often takes the one beside it."""
        ends_block, ends_patch = column >= self.columns, block.stop == self.depth
        row = select(ends_block, select(ends_patch, 0, block.stop), block.start)
        start = self.right.at(row, select(ends_block & ~ends_patch, 0, column))
        depth, columns = minimum(self.depth - row, BLOCK), self.patches.stretch
        if self.right_layout == "panels":
            # Lines of a panel's width follow one another, on into the next panel if there is only one block.
            return start, depth * split_index(columns, self.shape.columns)[0], as_value(self.shape.columns)
        return (start.transposed, columns, depth) if self.right_layout == "by_column" else (start, depth, columns)

    def _left_rows(self, block: Block, column: Value, tile: Value, lookahead: Lookahead) -> Matrix:
        height, depth = self.shape.rows, block.stop - block.start
        top = tile * height
        # With one stretch no packed row is read twice, so a single band's room serves, and stays in the cache.
        place = select(self.columns > self.patches.stretch, tile, tile & (_TILES_IN_BAND - 1))
        source, packed = self.left.at(top, block.start), self.packed_left + place * (height * PACKED_ROW)
        if self.left_layout == "by_column":
            with when(column == 0):
                band, turn, share = _TILES_IN_BAND * height, tile & (_TILES_IN_BAND - 1), BLOCK // _TILES_IN_BAND
                with when(turn == 0):
                    _pack_band(source, self.rows - top, depth, packed, height=height)
                upcoming = self._left_after(block, top - turn * height + band).transposed
                lookahead.add(upcoming.at(turn * share), share, band)
            return Matrix(packed, 1, height)
        is_copied = self.patches.copies_left != 0
        with when(is_copied & (column == 0)):
            _copy_rows(source, minimum(self.rows - top, height), depth, packed, lanes=self.shape.lanes)
        with when(~is_copied | (column == 0)):
            lookahead.add(self._left_after(block, top + height), height, depth)
        return either(~is_copied, source, Matrix(packed, PACKED_ROW, 1))

    def _left_after(self, block: Block, top: Value) -> Matrix:
        """Past the patch's last row comes the top of its next block."""
        wraps = (top >= self.rows) & (block.stop < self.depth)
        return self.left.at(select(wraps, 0, top), select(wraps, block.stop, block.start))


@kernel
def _tiled(operands: Operands, patches: Patches, *, shape: TileShape, layouts: _Layouts) -> None:
    for task in tasks():
        patch = _Patch(operands, patches, task, shape, layouts)
        for block in blocks_of(operands.depth):
            for column in loop(0, patch.columns, patches.stretch):
                patch.multiply_stretch(block, column)


def multiply_tiled(plan: Plan, problem: Problem, right_is_constant: bool) -> None:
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
    patches, room = cut_into_patches(problem, shape)
    plan.launch(
        _tiled(Operands.of(plan, problem), patches, shape=shape, layouts=layouts),
        tasks=problem.batch_count * patches.down * patches.across,
        cost=100 + patches.height * patches.width * (problem.depth + 4) / (2 * shape.lanes),
        scratch=room * shape.element.size,
    )
