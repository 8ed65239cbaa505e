"""The general matrix product. A task makes one patch of the output, a panel of `right` at a time."""

from __future__ import annotations

from dataclasses import replace

from evenflame._codegen.builder import (
    Plan,
    Value,
    kernel,
    loop,
    minimum,
    round_up,
    scratch,
    select,
    split_index,
    tasks,
)
from evenflame._kernels.matmul.problem import Operands, Problem, constant_panels
from evenflame._kernels.matrices import Layout, Matrix, layout_of, swapped
from evenflame._kernels.panels import in_panels, pack_panel
from evenflame._kernels.product import BLOCK, Block, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.tiles import Upcoming, multiply_strip

_PATCH_ROWS = 264  # One block of this much of `left` stays in the second-level cache.
_PATCH_COLUMNS = 64
_FEWEST_PATCH_ROWS = 96  # Below this, packing `right` again costs more than another thread gains.
_TASKS_WANTED = 16
_COLUMNS_WORTH_PACKING_LEFT = 768


@kernel
def _tiled(
    operands: Operands,
    patch: tuple[Value, Value],
    patch_counts: tuple[Value, Value],
    *,
    shape: TileShape,
    left_in_panels: bool,
    right_layout: Layout | None,
) -> None:
    """`right_layout` is None if `right` is in panels already."""
    panel = scratch(shape.element)
    sums = Matrix(panel + BLOCK * shape.columns, patch[1], 1)
    for task in tasks():
        band, across = split_index(task, patch_counts[1])
        batch, down = split_index(band, patch_counts[0])
        left, right, destination = operands.member(batch)
        top, first = down * patch[0], across * patch[1]
        rows, columns = minimum(patch[0], operands.rows - top), minimum(patch[1], operands.columns - first)
        left, right = left.at(top), right.at(0, first)
        for block in ordered_blocks(operands.depth, sums.data, patch[0] * patch[1]):
            for column in loop(0, columns, shape.columns):
                source, depth = right.at(block.start, column), block.stop - block.start
                factors, upcoming = Matrix(source.data, shape.columns, 1), None
                if right_layout:
                    pack_panel(source, depth, columns - column, panel, width=shape.columns, layout=right_layout)
                    factors = factors._replace(data=panel)
                    next_source = right.at(*_next_panel(block, column + shape.columns, operands.depth, columns))
                    upcoming = _dense_lines(next_source, depth, shape.columns, right_layout)
                strip = left.at(0, block.start), factors, sums.at(0, column), (rows, depth, columns - column)
                multiply_strip(*strip, block.opens_group, upcoming, shape=shape, left_in_panels=left_in_panels)
        for row in loop(rows):
            destination.at(top + row, first).store_run(sums.at(row).data, columns)


def _next_panel(block: Block, next_column: Value, depth: Value, columns: Value) -> tuple[Value, Value]:
    """Its row and column in `right`. After this patch, a thread most often takes the one beside it."""
    ends_block, ends_patch = next_column >= columns, block.stop == depth
    row = select(ends_block, select(ends_patch, 0, block.stop), block.start)
    return row, select(ends_block & ~ends_patch, 0, next_column)


def _dense_lines(matrix: Matrix, rows: Value, columns: int, layout: Layout) -> Upcoming | None:
    if layout == "scattered":
        return None
    return Upcoming(matrix, rows, columns) if layout == "by_row" else Upcoming(matrix.transposed, columns, rows)


def _even_part(size: int, parts: int, multiple: int) -> int:
    return round_up(-(-size // parts), multiple)


def _patch(problem: Problem, shape: TileShape) -> tuple[int, int]:
    across = -(-problem.columns // _PATCH_COLUMNS)
    for_threads = min(_TASKS_WANTED // (across * problem.batch_count), problem.rows // _FEWEST_PATCH_ROWS)
    down = max(-(-problem.rows // _PATCH_ROWS), for_threads)
    if across * down * problem.batch_count < _TASKS_WANTED:
        across = min(_TASKS_WANTED // (down * problem.batch_count), -(-problem.columns // shape.columns))
    return _even_part(problem.rows, down, shape.rows), _even_part(problem.columns, across, shape.columns)


def multiply_tiled(plan: Plan, problem: Problem, right_is_constant: bool) -> None:
    shape, left, right = tile_shape(plan.target, problem.element), problem.left, problem.right
    is_reused = problem.columns >= _COLUMNS_WORTH_PACKING_LEFT and problem.depth > BLOCK
    left_in_panels = is_reused or left.element is not shape.element or layout_of(left) != "by_row"
    if left_in_panels:
        left = swapped(in_panels(plan, swapped(left), shape.element, shape.rows))
    if right_is_constant:
        right = constant_panels(plan, problem)
    height, width = _patch(problem, shape)
    counts = -(-problem.rows // height), -(-problem.columns // width)
    call = _tiled(
        Operands.of(plan, replace(problem, left=left, right=right)),
        (height, width),
        counts,
        shape=shape,
        left_in_panels=left_in_panels,
        right_layout=None if right_is_constant else layout_of(right),
    )
    plan.launch(
        call,
        tasks=problem.batch_count * counts[0] * counts[1],
        cost=100 + height * width * (problem.depth + 4) / (2 * shape.lanes),
        scratch=(BLOCK * shape.columns + sum_levels(problem.depth) * height * width) * shape.element.size,
    )
