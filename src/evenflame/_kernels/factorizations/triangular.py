"""Elimination and substitution."""

from __future__ import annotations

from evenflame._codegen.builder import (
    F64,
    I64,
    Pointer,
    Span,
    Value,
    Variable,
    fail,
    first_lanes,
    fma,
    kernel,
    loop,
    select,
    spans,
    split_index,
    sqrt,
    tasks,
    when,
)
from evenflame._kernels.factorizations.rows import LANES, divide, first_largest, subtract_multiple, swap

WIDE = 2 * LANES


@kernel
def cholesky(matrices: Pointer, infos: Pointer, size: Value) -> None:
    """The upper triangle becomes the upper factor. `infos` counts to the first pivot that is not positive."""
    for task in tasks():
        matrix, info = matrices + task * size * size, Variable(0)
        for k in loop(size):
            row = matrix + k * size
            for span in spans(k, size, lanes=WIDE):
                rest = Variable(row[span])
                for above in loop(k):
                    rest.value = fma(-matrix[above * size + k], (matrix + above * size)[span], rest.value)
                row[span] = rest.value
            info.value = select((info.value == 0) & ~(row[k] > 0), k + 1, info.value)
            row[k] = root = sqrt(row[k])
            divide(row + k + 1, root, size - k - 1)
            for column in loop(k):
                row[column] = 0
        infos[task] = info.value


@kernel
def lu(matrices: Pointer, pivots: Pointer, infos: Pointer, rows: Value, columns: Value, steps: Value) -> None:
    """Pivots count from 1. `infos` counts to the first that is zero."""
    for task in tasks():
        matrix, info = matrices + task * rows * columns, Variable(0)
        for k in loop(steps):
            top, best = matrix + k * columns, first_largest(matrix + k, k, rows, columns, by_size=True)
            pivots[task * steps + k] = best + 1
            swap(top, matrix + best * columns, columns)
            pivot = top[k]
            info.value = select((info.value == 0) & (pivot == 0), k + 1, info.value)
            with when(pivot != 0):
                for below in loop(k + 1, rows):
                    row = matrix + below * columns
                    row[k] = factor = row[k] / pivot
                    subtract_multiple(row + k + 1, factor, top + k + 1, columns - k - 1)
        infos[task] = info.value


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


@kernel
def substitute(
    triangles: Pointer, sides: Pointer, size: Value, columns: Value, strips: Value, upper: Value, unit: Value
) -> None:
    """Right-hand sides become solutions. A task is one strip of `WIDE` columns."""
    for task in tasks():
        which, strip = split_index(task, strips)
        triangle, side = triangles + which * size * size, sides + which * size * columns
        span = Span(strip * WIDE, WIDE, first_lanes(columns - strip * WIDE, WIDE))
        for step in loop(size):
            row = select(upper != 0, size - 1 - step, step)
            rest, first = Variable((side + row * columns)[span]), select(upper != 0, row + 1, 0)
            for known in loop(first, first + step):
                rest.value = fma(-triangle[row * size + known], (side + known * columns)[span], rest.value)
            (side + row * columns)[span] = rest.value / select(unit != 0, 1, triangle[row * size + row].to(F64))
