"""Grouped GEMM: consecutive groups of the rows of `left`, each times its own matrix of `right`.

The groups' sizes are data, so one plan serves every routing of a mixture of experts. A first launch lists the groups
that have rows. Lone rows, which are most of a decoding step, then go to a GEMV, and the others to the panelwise GEMM.
The gradient of the matrices groups the terms instead of the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F32,
    I64,
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    fail,
    kernel,
    loop,
    minimum,
    split_index,
    sym_min,
    tasks,
    when,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.epilogue import NO_EPILOGUE, Destination
from evenflame._kernels.gemm.gemv import multiply_by_row, width_by_row
from evenflame._kernels.gemm.panelwise import PanelLines, chunking_of, most_rows, multiply_chunk
from evenflame._kernels.gemm.problem import Operands, Problem
from evenflame._kernels.gemm.streaming import in_strips, multiply_strips, strip_columns, tile_by_column
from evenflame._kernels.matrices import Layout, Matrix, layout_of, with_dense_rows
from evenflame._kernels.microkernel import TileShape, sum_levels, tile_shape


class Groups(NamedTuple):
    """A kernel argument: for each group that has rows, its number, its first row and their count. Then counts of 0."""

    words: Any

    def member(self, operands: Operands, slot: Value) -> tuple[Matrix, Matrix, Destination]:
        """`operands` has a batch of the groups, whose members share all of `left` and of the output."""
        left, right, destination = operands.member(self.number(slot))
        return left.at(self.top(slot)), right, destination.at(self.top(slot))

    def number(self, slot: Value) -> Value:
        return self.words[3 * slot]

    def top(self, slot: Value) -> Value:
        return self.words[3 * slot + 1]

    def rows(self, slot: Value) -> Value:
        return self.words[3 * slot + 2]


@kernel
def _check_ends(ends: Pointer, edges: Pointer, groups: Value, length: Value) -> None:
    edges[0] = 0
    for group in loop(groups):
        edges[group + 1] = end = ends[group].to(I64)
        with when((end < edges[group]) | (end > length)):
            fail(group)


def group_edges(plan: Plan, ends: Buffer, length: int, error: Callable[[int], Exception]) -> Buffer:
    """A 0, and then a private copy of `ends`. `error` is for a group that ends before its start, or after `length`."""
    edges = plan.temporary(I64, (ends.shape[0] + 1,))
    plan.launch(_check_ends(contiguous(plan, ends), edges, ends.shape[0], length), error=error)
    return edges


@kernel
def _list_groups(edges: Pointer, words: Pointer, out: Matrix, sizes: tuple[Value, ...]) -> None:
    groups, slots, rows, columns = sizes
    slot = Variable(0)
    for group in loop(groups):
        with when((count := edges[group + 1] - edges[group]) > 0):
            for at, word in enumerate((group, edges[group], count)):
                words[3 * slot.value + at] = word
            slot.value += 1
    for unused in loop(slot.value, slots):
        words[3 * unused + 2] = 0
    for row in loop(edges[groups], rows):
        for column in loop(columns):
            out.at(row, column).data[0] = 0


def list_groups(plan: Plan, edges: Buffer, out: Buffer) -> tuple[Groups, int]:
    """Return the groups of `out`'s rows, and the most that there can be. It also clears the rows after the last."""
    count = edges.shape[0] - 1
    slots = sym_min(count, out.shape[0])
    words = plan.temporary(I64, (slots, 3))
    plan.launch(_list_groups(edges, words, Matrix.of(out), (count, slots, *out.shape)))
    return Groups(words), slots


@kernel
def _lone_rows_by_column(
    operands: Operands, groups: Groups, sections: Value, strip: Value, *, shape: TileShape
) -> None:
    for task in tasks():
        number, position = split_index(task, strip)
        slot, section = split_index(number, sections)
        with when((rows := groups.rows(slot)) == 1):
            first, size = section * (strip * shape.columns) + position, (rows, operands.depth, operands.columns)
            multiply_strips(*groups.member(operands, slot), size, first, strip, shape)


@kernel
def _lone_rows_by_row(operands: Operands, groups: Groups, chunks: Value, width: Value, *, shape: TileShape) -> None:
    for task in tasks():
        slot, chunk = split_index(task, chunks)
        with when((rows := groups.rows(slot)) == 1):
            (left, right, destination), first = groups.member(operands, slot), chunk * width
            size = rows, operands.depth, minimum(width, operands.columns - first)
            multiply_by_row(left, right.at(0, first), destination.at(0, first), size, width, shape)


@kernel
def _several_rows(
    operands: Operands, groups: Groups, band: Value, chunking: tuple[Value, ...], *, shape: TileShape, layout: Layout
) -> None:
    """A task takes a chunk of one group's columns, `band` rows at a time."""
    width, chunks, sums_per_tile = chunking
    lines = PanelLines(operands.right, operands.depth, shape.columns, layout)
    for task in tasks():
        slot, chunk = split_index(task, chunks)
        with when((rows := groups.rows(slot)) > 1):
            left, right, destination = groups.member(operands, slot)
            columns = chunk * width, minimum(chunk * width + width, operands.columns)
            for top in loop(0, rows, band):
                size = minimum(band, rows - top), operands.depth
                multiply_chunk((left.at(top), right, destination.at(top)), size, columns, lines, sums_per_tile, shape)


@kernel
def _grouped_terms(
    operands: Operands, edges: Pointer, band: Value, chunking: tuple[Value, ...], *, shape: TileShape
) -> None:
    width, chunks, sums_per_tile = chunking
    lines = PanelLines(operands.right, operands.depth, shape.columns, "by_row")
    for task in tasks():
        group, chunk = split_index(task, chunks)
        (left, right, destination), start = operands.member(group), edges[group]
        columns = chunk * width, minimum(chunk * width + width, operands.columns)
        for top in loop(0, operands.rows, band):
            matrices = left.at(top, start), right.at(start), destination.at(top)
            size = minimum(band, operands.rows - top), edges[group + 1] - start
            multiply_chunk(matrices, size, columns, lines, sums_per_tile, shape)


def matmul_by_groups_of_terms(plan: Plan, left: Buffer, right: Buffer, edges: Buffer, out: Buffer) -> None:
    """Plan `out[group] = left[:, terms] @ right[terms]`, for floats. `edges` is from `group_edges`."""
    count, rows, columns = out.shape
    left, right = with_dense_rows(plan, left, left.element.computed), with_dense_rows(plan, right)
    problem = Problem(left.expand((count, *left.shape)), right.expand((count, *right.shape)), out, NO_EPILOGUE)
    shape = tile_shape(plan.target, problem.element)
    band = max(most_rows(shape), shape.rows)
    chunking = chunking_of(band, problem.depth, columns, shape)
    plan.launch(
        _grouped_terms(Operands.of(plan, problem), edges, band, chunking[:3], shape=shape),
        tasks=count * chunking.chunks,
        cost=100 + rows * chunking.width * (problem.depth / count + 4) / (2 * shape.lanes),
        scratch=chunking.scratch_bytes,
    )


def matmul_by_groups_of_rows(plan: Plan, left: Buffer, right: Buffer, edges: Buffer, out: Buffer) -> None:
    """Plan `out[rows] = left[rows] @ right[group]`, for floats. `edges` is from `group_edges`."""
    count, rows = right.shape[0], out.shape[0]
    groups, slots = list_groups(plan, edges, out)
    if not count:
        return
    left = with_dense_rows(plan, left, left.element.computed)
    if layout_of(right) == "scattered" or (layout_of(right) == "by_column" and left.element is not F32):
        right = with_dense_rows(plan, right)

    def problem_of(height: int) -> Problem:
        def repeated(x: Buffer) -> Buffer:
            return x.strided((count, height, x.shape[1]), (0, *x.strides))

        return Problem(repeated(left), right, repeated(out), NO_EPILOGUE)

    plan_lone_rows = _plan_lone_rows_by_row if layout_of(right) == "by_row" else _plan_lone_rows_by_column
    plan_lone_rows(plan, problem_of(1), groups, slots)
    _plan_several_rows(plan, problem_of(rows), groups, slots)


def _plan_lone_rows_by_column(plan: Plan, problem: Problem, groups: Groups, slots: int) -> None:
    shape = tile_by_column(problem, plan.target.lanes(F32))
    strip = strip_columns(problem, shape.columns)
    sections = -(-problem.columns // (strip * shape.columns))
    plan.launch(
        _lone_rows_by_column(in_strips(plan, problem, strip, shape.columns), groups, sections, strip, shape=shape),
        tasks=slots * sections * strip,
        cost=50 + problem.depth * shape.vectors * 4.5,
        scratch=sum_levels(problem.depth) * shape.columns * F32.size,
    )


def _plan_lone_rows_by_row(plan: Plan, problem: Problem, groups: Groups, slots: int) -> None:
    shape = TileShape(problem.element, 1, 1, plan.target.lanes(problem.element))
    width = width_by_row(problem, shape)
    chunks = -(-problem.columns // width)
    plan.launch(
        _lone_rows_by_row(Operands.of(plan, problem), groups, chunks, width, shape=shape),
        tasks=slots * chunks,
        cost=50 + 2 * problem.depth * width / shape.lanes,
        scratch=(1 + sum_levels(problem.depth)) * width * shape.element.size,
    )


def _plan_several_rows(plan: Plan, problem: Problem, groups: Groups, slots: int) -> None:
    shape = tile_shape(plan.target, problem.element)
    band = max(most_rows(shape), shape.rows)
    chunking = chunking_of(band, problem.depth, problem.columns, shape)
    operands, layout = Operands.of(plan, problem), layout_of(problem.right)
    plan.launch(
        _several_rows(operands, groups, band, chunking[:3], shape=shape, layout=layout),
        tasks=slots * chunking.chunks,
        cost=100 + (4 + problem.rows / problem.batch_count) * chunking.width * (problem.depth + 4) / (2 * shape.lanes),
        scratch=chunking.scratch_bytes,
    )
