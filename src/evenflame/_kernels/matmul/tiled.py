"""The general matrix product. A task makes one patch of the output, a block of terms at a time.

The patch's block of `left` stays in the second-level cache while panels of `right` pass by. Each operand is packed
just before its first use, and fetched from memory during the arithmetic before that.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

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
    round_up,
    scratch,
    select,
    spans,
    split_index,
    subroutine,
    tasks,
    when,
)
from evenflame._codegen.caches import cache_bytes
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.lookahead import Lookahead
from evenflame._kernels.matmul.problem import Operands, Problem, constant_panels
from evenflame._kernels.matrices import Layout, Matrix, layout_of, with_dense_rows
from evenflame._kernels.panels import pack_panel
from evenflame._kernels.product import BLOCK, Block, TileShape, blocks_of, close_block, sum_levels, tile_shape
from evenflame._kernels.tiles import multiply_tile

_FEWEST_PATCH_ROWS, _MOST_PATCH_ROWS = 144, 384
_FEWEST_SHARED_ROWS = 48  # Below this, packing `right` again costs more than another thread gains.
_TASKS_PER_THREAD = 2
_ALIASING_BYTES = 2048  # Rows that lie a multiple of this apart crowd into a few sets of the cache.
_TILES_IN_BAND = 8  # Their rows fill whole cache lines of a `left` with dense columns.
_PACKED_ROW = BLOCK + 16  # Not a power of two, so that rows spread over the cache.


class _Patches(NamedTuple):
    """A kernel argument: how the output is cut."""

    height: Any
    width: Any
    down: Any
    across: Any
    sums_stride: Any
    """From one tile's sums to the next's. It is 0 if there is only one block, so that none need be kept."""
    copies_left: Any


@subroutine
def _copy_rows(source: Matrix, rows: Value, depth: Value, out: Pointer, *, lanes: int) -> None:
    for row in loop(rows):
        for span in spans(depth, lanes=lanes):
            out[Span(row * _PACKED_ROW + span.start, lanes)] = source.at(row).data[span]


@subroutine
def _pack_band(source: Matrix, rows: Value, depth: Value, out: Pointer, *, height: int) -> None:
    """Make panels of a matrix with dense columns. Each store runs over into the place of the next."""
    lanes = 1 << (height - 1).bit_length()
    whole = _TILES_IN_BAND * height
    for is_whole in branches(rows >= whole + lanes):
        for k in loop(depth):
            for top in range(0, whole, height) if is_whole else loop(0, minimum(rows, whole), height):
                span = Span(top, lanes, None if is_whole else first_lanes(rows - top, lanes))
                (out + k * height)[Span(top * _PACKED_ROW, lanes)] = source.at(0, k).data[span]


class _Patch:
    """Writes the steps of one task."""

    def __init__(
        self,
        operands: Operands,
        patches: _Patches,
        task: Value,
        shape: TileShape,
        layouts: tuple[Layout, Layout | None],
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
        self.panel = scratch(shape.element)
        self.packed_left = self.panel + BLOCK * shape.columns
        self.sums = self.packed_left + patches.height * _PACKED_ROW

    def multiply_panel(self, block: Block, column: Value) -> None:
        shape, depth = self.shape, block.stop - block.start
        tiles = split_index(self.rows + (shape.rows - 1), shape.rows)[0]
        panel = self._right_panel(block, column)
        upcoming, lines, length = self._next_panel(block, column + shape.columns)
        share = split_index(lines + tiles - 1, tiles)[0]
        for tile in loop(tiles):
            top, lookahead = tile * shape.rows, Lookahead()
            rows, columns = minimum(self.rows - top, shape.rows), minimum(self.columns - column, shape.columns)
            left = self._left_rows(block, column, tile, lookahead)
            out = self.destination.at(top, column)
            with when((block.stop == self.depth) & (out.strides[1][0] == 1)):
                lookahead.add(Matrix(out.data[0], out.strides[0][0], 1), rows, columns)
            lookahead.add(upcoming.at(tile * share), minimum(share, lines - tile * share), length)
            place = split_index(column, shape.columns)[0] * tiles + tile
            sums = Matrix(self.sums + place * self.patches.sums_stride, shape.columns, 1)
            multiply_tile(
                *(left, panel, sums, (rows, depth, columns), block.opens_group, lookahead.lines),
                shape=shape,
                left_in_panels=self.left_layout == "by_column",
            )
            close_block(block, self.depth, sums.data, shape.rows * shape.columns)
            with when(block.stop == self.depth):
                for row in loop(rows):
                    out.at(row).store_run(sums.at(row).data, columns)

    def _right_panel(self, block: Block, column: Value) -> Matrix:
        source, width = self.right.at(block.start, column), self.shape.columns
        if self.right_layout is None:
            return Matrix(source.data, width, 1)
        depth, columns = block.stop - block.start, self.columns - column
        pack_panel(source, depth, columns, self.panel, width=width, layout=self.right_layout)
        return Matrix(self.panel, width, 1)

    def _next_panel(self, block: Block, column: Value) -> tuple[Matrix, Any, Any]:
        """Its dense lines, their number and length. After a patch, a thread most often takes the one beside it."""
        ends_block, ends_patch = column >= self.columns, block.stop == self.depth
        row = select(ends_block, select(ends_patch, 0, block.stop), block.start)
        panel, depth = self.right.at(row, select(ends_block & ~ends_patch, 0, column)), minimum(self.depth - row, BLOCK)
        if self.right_layout == "by_column":
            return panel.transposed, self.shape.columns, depth
        return panel, depth, self.shape.columns

    def _left_rows(self, block: Block, column: Value, tile: Value, lookahead: Lookahead) -> Matrix:
        height, depth = self.shape.rows, block.stop - block.start
        top = tile * height
        source, packed = self.left.at(top, block.start), self.packed_left + top * _PACKED_ROW
        if self.left_layout == "by_column":
            with when(column == 0):
                band, turn, share = _TILES_IN_BAND * height, tile & (_TILES_IN_BAND - 1), BLOCK // _TILES_IN_BAND
                with when(turn == 0):
                    _pack_band(source, self.rows - top, depth, packed, height=height)
                upcoming = self._left_after(block, top - turn * height + band).transposed
                lookahead.add(upcoming.at(turn * share), share, band)
            return Matrix(packed, 1, height)
        is_copied = self.patches.copies_left != 0
        with when(column == 0):
            with when(is_copied):
                _copy_rows(source, minimum(self.rows - top, height), depth, packed, lanes=self.shape.lanes)
            lookahead.add(self._left_after(block, top + height), height, depth)
        start = Pointer.at(select(is_copied, packed.address, source.data.address), packed.element)
        return Matrix(start, select(is_copied, _PACKED_ROW, source.row_stride), 1)

    def _left_after(self, block: Block, top: Value) -> Matrix:
        """Past the patch's last row comes the top of its next block."""
        wraps = (top >= self.rows) & (block.stop < self.depth)
        return self.left.at(select(wraps, 0, top), select(wraps, block.stop, block.start))


@kernel
def _tiled(operands: Operands, patches: _Patches, *, shape: TileShape, layouts: tuple[Layout, Layout | None]) -> None:
    """The right layout is None if `right` is in panels already."""
    for task in tasks():
        patch = _Patch(operands, patches, task, shape, layouts)
        for block in blocks_of(operands.depth):
            for column in loop(0, patch.columns, shape.columns):
                patch.multiply_panel(block, column)


def _even_part(size: int, parts: int, multiple: int) -> int:
    return round_up(-(-size // parts), multiple)


def _patch_size(problem: Problem, shape: TileShape) -> tuple[int, int]:
    """As large as the cache allows, and then cut until the threads get even shares."""
    room, threads = cache_bytes(2) // shape.element.size, get_num_threads()
    tallest = min(max(room // (4 * _PACKED_ROW), _FEWEST_PATCH_ROWS), _MOST_PATCH_ROWS)
    down = -(-problem.rows // tallest)
    widest = max(room // 2 * down // problem.rows, shape.columns) if problem.depth > BLOCK else problem.columns
    across = -(-problem.columns // widest)
    while True:
        height, width = _even_part(problem.rows, down, shape.rows), _even_part(problem.columns, across, shape.columns)
        count = problem.batch_count * -(-problem.rows // height) * -(-problem.columns // width)
        if threads == 1 or count >= _TASKS_PER_THREAD * threads * (1 if count % threads == 0 else 3):
            return height, width
        # Each cut across repeats the reading of `left`, and each cut down the dearer packing of `right`.
        if width > max(shape.columns, height // 2):
            across += 1
        elif height > _FEWEST_SHARED_ROWS:
            down += 1
        else:
            return height, width


def multiply_tiled(plan: Plan, problem: Problem, right_is_constant: bool) -> None:
    shape, left, right = tile_shape(plan.target, problem.element), problem.left, problem.right
    if layout_of(left) == "scattered":
        left = with_dense_rows(plan, left)
    if right_is_constant:
        right = constant_panels(plan, problem)
    height, width = _patch_size(problem, shape)
    tile_sums = sum_levels(problem.depth) * shape.rows * shape.columns
    patches = _Patches(
        height,
        width,
        down=-(-problem.rows // height),
        across=-(-problem.columns // width),
        sums_stride=tile_sums if problem.depth > BLOCK else 0,
        copies_left=left.element is not shape.element
        or (width > shape.columns and left.strides[-2] * left.element.size % _ALIASING_BYTES == 0),
    )
    layouts = layout_of(left), None if right_is_constant else layout_of(right)
    sums = tile_sums + height * width // (shape.rows * shape.columns) * patches.sums_stride
    plan.launch(
        _tiled(Operands.of(plan, replace(problem, left=left, right=right)), patches, shape=shape, layouts=layouts),
        tasks=problem.batch_count * patches.down * patches.across,
        cost=100 + height * width * (problem.depth + 4) / (2 * shape.lanes),
        scratch=(BLOCK * shape.columns + height * _PACKED_ROW + sums) * shape.element.size,
    )
