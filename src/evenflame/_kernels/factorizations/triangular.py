"""Elimination and substitution, blocked so that most of the work is GEMM.

A factorization runs in rounds, one for each panel of columns. In a round, each task applies the last panel to its own
block of columns, and the task that holds the next panel goes on to factor it.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import (
    F64,
    I64,
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    fail,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    round_up,
    scratch,
    select,
    spans,
    split_index,
    sqrt,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations.products import PACKING_SIZE, subtract_product
from evenflame._kernels.factorizations.rows import LANES, copy_rows, divide, first_largest, swap
from evenflame._kernels.factorizations.storage import Stack, batch_count, workplace
from evenflame._kernels.matrices import Batch, Matrix

_PANEL = 96
_SMALL_PANEL = 12
_WIDE = 2 * LANES


@subroutine
def _substitute_plainly(triangle: Matrix, sides: Matrix, size: Value, columns: Value, unit: Value) -> None:
    for row in loop(size):
        diagonal = triangle.at(row, row).data[0]
        for span in spans(columns, lanes=_WIDE):
            rest = Variable(sides.at(row).data[span])
            for known in loop(row):
                rest.value = fma(-triangle.at(row, known).data[0], sides.at(known).data[span], rest.value)
            with when(unit == 0):
                rest.value /= diagonal
            sides.at(row).data[span] = rest.value


@subroutine
def substitute_forward(
    triangle: Matrix, sides: Matrix, size: Value, columns: Value, unit: Value, packing: Pointer
) -> None:
    """Solve a lower triangular system in place."""

    def pass_down(top: Value, count: Value, stop: Value) -> None:
        below = top + count
        product_size = stop - below, count, columns
        subtract_product(sides.at(below), triangle.at(below, top), sides.at(top), product_size, packing)

    for start in loop(0, size, _PANEL):
        stop = minimum(start + _PANEL, size)
        for top in loop(start, stop, _SMALL_PANEL):
            count = minimum(stop - top, _SMALL_PANEL)
            _substitute_plainly(triangle.at(top, top), sides.at(top), count, columns, unit)
            pass_down(top, count, stop)
        pass_down(start, stop - start, size)


@kernel
def _substitute(
    triangles: Batch, sides: Stack, size: Value, columns: Value, strips: Value, unit: Value, staircase: Value
) -> None:
    """A task solves for one strip of columns, in its scratch."""
    packing = scratch(F64)
    for task in tasks():
        member, strip = split_index(task, strips)
        (triangle,), first = triangles.member(member), strip * _PANEL
        top, count = select(staircase != 0, minimum(first, size), 0), minimum(columns - first, _PANEL)
        side = sides.member(member).at(top, first)
        own = Matrix(packing + PACKING_SIZE, (count + (LANES - 1)) & -LANES, 1)
        copy_rows(side, own, size - top, count)
        substitute_forward(triangle.at(top, top), own, size - top, count, unit, packing)
        copy_rows(own, side, size - top, count)


def _reversed(matrices: Buffer, dim: int) -> Buffer:
    strides = list(matrices.strides)
    strides[dim] *= -1
    return matrices.strided(matrices.shape, strides, (matrices.shape[dim] - 1) * matrices.strides[dim])


def substitute(
    plan: Plan, triangle: Buffer, sides: Buffer, out: Buffer, *, upper: bool, unit: bool, staircase: bool = False
) -> None:
    """`out` is contiguous. `staircase` says that the triangle and the sides are both lower triangular."""
    size, columns = out.shape[-2:]
    copy(plan, sides, out)
    out = out.reshape(*out.shape)
    if upper:  # Read from its last row and column, it is a lower triangle.
        triangle, out = _reversed(_reversed(triangle, -1), -2), _reversed(out, -2)
    strips, width = -(-columns // _PANEL), round_up(min(columns, _PANEL), LANES)
    plan.launch(
        _substitute(Batch.of(plan, [triangle]), Stack.of(out), size, columns, strips, unit, staircase),
        tasks=batch_count(out) * strips,
        cost=50 + size * (size + 60) * (width + 16) / 32,
        scratch=(PACKING_SIZE + size * width) * F64.size,
    )


def _round_of(task: Value, count: Value, blocks: Value) -> tuple[Value, Value, Value]:
    """The round, the matrix and the block. Each round starts from its own panel, which takes longest."""
    rest, turn = split_index(task, blocks)
    step, member = split_index(rest, count)
    return step, member, split_index(step + turn, blocks)[1]


def _cholesky_plainly(corner: Matrix, size: Value, info: Pointer, origin: Value) -> None:
    for k in loop(size):
        row = corner.at(k).data
        for span in spans(k, size, lanes=_WIDE):
            rest = Variable(row[span])
            for above in loop(k):
                rest.value = fma(-corner.at(above, k).data[0], corner.at(above).data[span], rest.value)
            row[span] = rest.value
        with when((info[0] == 0) & ~(row[k] > 0)):
            info[0] = origin + k + 1
        row[k] = root = sqrt(row[k])
        divide(row + k + 1, root, size - k - 1)


@kernel
def _cholesky(matrices: Stack, infos: Pointer, size: Value, count: Value, blocks: Value) -> None:
    """The upper triangle becomes the upper factor."""
    packing = scratch(F64)
    for task in tasks():
        step, member, block = _round_of(task, count, blocks)
        matrix, first = matrices.member(member), block * _PANEL
        width, own = minimum(size - first, _PANEL), matrix.at(0, first)
        with when((step > 0) & (block >= step)):
            top = (step - 1) * _PANEL
            subtract_product(own.at(top), matrix.at(0, top).transposed, own, (_PANEL, top, width), packing)
            substitute_forward(matrix.at(top, top).transposed, own.at(top), _PANEL, width, 0, packing)
        with when(block == step):
            with when(step == 0):
                infos[member] = 0
            subtract_product(own.at(first), own.transposed, own, (width, first, width), packing)
            _cholesky_plainly(own.at(first), width, infos + member, first)
            for row in loop(first, first + width):
                for span in spans(row, lanes=LANES):
                    matrix.at(row).data[span] = 0


def cholesky(plan: Plan, x: Buffer, factor: Buffer, infos: Buffer) -> None:
    """The upper factor, from the upper triangle. `infos` counts to the first pivot that is not positive."""
    size, count = x.shape[-1], infos.numel
    blocks = max(-(-size // _PANEL), 1)
    copy(plan, x, own := workplace(plan, factor))
    plan.launch(
        _cholesky(Stack.of(own), infos, size, count, blocks),
        tasks=count * blocks,
        rounds=blocks,
        cost=(size**3 / 48 + 50 * size) / blocks**2,
        scratch=PACKING_SIZE * F64.size,
    )
    copy(plan, own, factor)


@subroutine
def _exchange_rows(part: Matrix, pivots: Pointer, first: Value, stop: Value, columns: Value) -> None:
    for k in loop(first, stop):
        swap(part.at(k).data, part.at(pivots[k].to(I64) - 1).data, columns)


@subroutine
def _eliminate(matrix: Matrix, steps: Sequence[Value], columns: Sequence[Value], rows: Value, packing: Pointer) -> None:
    """Apply a range of finished steps to a range of columns on their right, whose rows are already exchanged."""
    (top, stop), width = steps, maximum(columns[1] - columns[0], 0)
    own = matrix.at(0, columns[0])
    substitute_forward(matrix.at(top, top), own.at(top), stop - top, width, 1, packing)
    subtract_product(own.at(stop), matrix.at(stop, top), own.at(top), (rows - stop, stop - top, width), packing)


def _factor_panel(
    matrix: Matrix, pivots: Pointer, info: Pointer, columns: tuple[Value, Value], rows: Value, packing: Pointer
) -> None:
    """It goes one vector of columns at a time."""
    first, stop = columns
    for start in loop(first, minimum(stop, rows), LANES):
        end = minimum(start + LANES, stop)
        last_step = minimum(end, rows)
        for k in loop(start, last_step):
            best = first_largest(matrix.at(0, k).data, k, rows, matrix.row_stride, by_size=True)
            pivots[k] = best + 1
            swap(matrix.at(k, first).data, matrix.at(best, first).data, stop - first)
            pivot = matrix.at(k, k).data[0]
            with when((info[0] == 0) & (pivot == 0)):
                info[0] = k + 1
            with when(pivot != 0):
                for span in spans(start, end, lanes=LANES):
                    top = matrix.at(k).data[span]
                    for below in loop(k + 1, rows):
                        row = matrix.at(below).data
                        old, factor = row[span], row[k] / pivot
                        kept = select(span.indices == k, factor, old)
                        row[span] = select(span.indices > k, fma(-factor, top, old), kept)
        with when(end < stop):
            _eliminate(matrix, (start, last_step), (end, stop), rows, packing)


@kernel
def _lu(matrices: Stack, pivots: Pointer, infos: Pointer, shape: Sequence[Value], count: Value, blocks: Value) -> None:
    rows, columns = shape
    steps, packing = minimum(rows, columns), scratch(F64)
    for task in tasks():
        step, member, block = _round_of(task, count, blocks)
        matrix, own_pivots, first = matrices.member(member), pivots + member * steps, block * _PANEL
        stop = minimum(first + _PANEL, columns)
        with when((step > 0) & (block != step - 1)):
            finished = (step - 1) * _PANEL, minimum(step * _PANEL, steps)
            _exchange_rows(matrix.at(0, first), own_pivots, *finished, stop - first)
            with when(block >= step):
                _eliminate(matrix, finished, (first, stop), rows, packing)
        with when(block == step):
            with when(step == 0):
                infos[member] = 0
            _factor_panel(matrix, own_pivots, infos + member, (first, stop), rows, packing)


def lu(plan: Plan, x: Buffer, factors: Buffer, pivots: Buffer, infos: Buffer) -> None:
    """Pivots count from 1. `infos` counts to the first that is zero."""
    (rows, columns), count = x.shape[-2:], infos.numel
    steps, blocks = min(rows, columns), max(-(-columns // _PANEL), 1)
    rounds = 1 if blocks == 1 else -(-steps // _PANEL) + 1
    copy(plan, x, own := workplace(plan, factors))
    plan.launch(
        _lu(Stack.of(own), pivots, infos, (rows, columns), count, blocks),
        tasks=count * blocks,
        rounds=rounds,
        cost=rows * steps * (columns / 32 + 9) / (blocks * rounds),
        scratch=PACKING_SIZE * F64.size,
    )
    copy(plan, own, factors)


@kernel
def row_order(pivots: Pointer, orders: Pointer, rows: Value, steps: Value) -> None:
    """Which row of the matrix each row of its factors stands for."""
    for task in tasks():
        order = orders + task * rows
        for row in loop(rows):
            order[row] = row
        for k in loop(steps):
            other = pivots[task * steps + k].to(I64) - 1
            with when((other < 0) | (other >= rows)):
                fail(other + 1)
            order[k], order[other] = order[other], order[k]
