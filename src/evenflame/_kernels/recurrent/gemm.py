"""A recurrent step's GEMM: a few rows times packed weights, in the order of every other product."""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Fixed,
    Plan,
    Pointer,
    Span,
    Value,
    branches,
    loop,
    minimum,
    scratch,
    spans,
    split_index,
    subroutine,
)
from evenflame._kernels.macrokernel import multiply_streamed_panel
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.microkernel import Block, Tile, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import in_panels
from evenflame._kernels.recurrent.stages import Rows
from evenflame._kernels.recurrent.timeline import Moment, Work

_STRIP_BYTES = 256
_ROWS_PER_BAND = 96


def _strip_width(shape: TileShape) -> int:
    """The columns of a task: a whole number of panels."""
    return _STRIP_BYTES // shape.element.size


class _Product(NamedTuple):
    left: Any
    panels: Any
    out: Any
    depth: Any
    columns: Any
    shape: Any

    def run(self, moment: Moment) -> None:
        shape, width = self.shape, _strip_width(self.shape)
        strips = split_index(self.columns + (width - 1), width)[0]
        bands = split_index(moment.rows + (_ROWS_PER_BAND - 1), _ROWS_PER_BAND)[0]
        sums = scratch(shape.element)
        for item in loop(*moment.share(strips * bands)):
            strip, band = split_index(item, bands)
            top, first = band * _ROWS_PER_BAND, strip * width
            rows, columns = minimum(moment.rows - top, _ROWS_PER_BAND), minimum(self.columns - first, width)
            left, panels = Matrix(self.left.at(moment, top), self.left.stride, 1), self.panels + first * self.depth
            for block in ordered_blocks(self.depth, sums, rows * width):
                for is_single in branches(rows == 1):
                    multiply = _multiply_row if is_single else _multiply_rows
                    multiply(left, panels, sums, (rows, self.depth, columns), block, shape=shape)
            for row in loop(rows):
                line = self.out.at(moment, top + row) + first
                for span in spans(columns, lanes=shape.lanes):
                    line[span] = sums[span + row * width]


Size = tuple[Value, Value, Value]
"""Rows, depth and columns."""


@subroutine
def _multiply_row(left: Matrix, panels: Pointer, sums: Pointer, size: Size, block: Block, *, shape: TileShape) -> None:
    """All the panels of a strip at once, since one may have too few chains to hide their latency."""
    _, depth, columns = size
    last = (columns - 1) & -shape.columns
    starts = [panels + minimum(first, last) * depth for first in range(0, _strip_width(shape), shape.columns)]
    tile = Tile(shape._replace(rows=1, vectors=len(starts) * shape.vectors))
    for k in loop(block.start, block.stop):
        line = [Span(k * shape.columns + lane, shape.lanes) for lane in range(0, shape.columns, shape.lanes)]
        tile.multiply_add([left.data + k], [start[span] for start in starts for span in line])
    tile.add_to(sums, 0, block.opens_group)


def _multiply_rows(left: Matrix, panels: Pointer, sums: Pointer, size: Size, block: Block, *, shape: TileShape) -> None:
    rows, depth, columns = size
    for first in loop(0, columns, shape.columns):
        panel, out = (
            panels + (first * depth + block.start * shape.columns),
            Matrix(sums + first, _strip_width(shape), 1),
        )
        part = rows, block.stop - block.start
        multiply_streamed_panel(left.at(0, block.start), panel, out, part, block.opens_group, shape=shape)


def product(plan: Plan, left: Rows, weight: Buffer, out: Rows, batch: int, keeps_packed: bool) -> Work:
    """`out = left @ weight`. `keeps_packed` says that the packed weights are worth keeping from one run to the next."""
    shape, (depth, columns) = tile_shape(plan.target, weight.element), weight.shape
    panels = in_panels(plan, weight, weight.element, shape.columns, is_constant=keeps_packed)
    return Work(
        _Product(left, panels, out, depth, columns, Fixed(shape)),
        parts=-(-columns // _strip_width(shape)) * -(-batch // _ROWS_PER_BAND),
        cycles=(batch + 2) * depth * columns / (2 * shape.lanes),
        scratch=sum_levels(depth) * _ROWS_PER_BAND * _STRIP_BYTES,
    )
