"""The triangles of a matrix: keep one, pack the upper one, and list the places of either."""

from __future__ import annotations

import math

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    branches,
    first_lanes,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    spans,
    split_index,
    target,
    task_range,
    tasks,
)
from evenflame._codegen.scalars import UNSIGNED_OF_SIZE
from evenflame._kernels.copy import contiguous


@kernel
def _above_diagonal(x: Pointer, out: Pointer, size: Value) -> None:
    for row in tasks():
        source, packed = x + (row * size + row + 1), out + (row * (2 * size - 1 - row) >> 1)
        for span in spans(size - 1 - row, lanes=target().lanes(x.element)):
            packed[span] = source[span]


def copy_above_diagonal(plan: Plan, x: Buffer, out: Buffer) -> None:
    size = x.shape[0]
    plan.launch(_above_diagonal(contiguous(plan, x), out, size), tasks=size - 1, cost=20 + size / 8)


@kernel
def _keep_triangle(x: Pointer, out: Pointer, rows: Value, columns: Value, edge: Value, *, upper: bool) -> None:
    lanes = min(16, target().lanes(x.element))
    first, stop = task_range()
    row = Variable(split_index(first, rows)[1])
    for line in loop(first, stop):
        source, result, split = x + line * columns, out + line * columns, row.value + edge
        for span in spans(columns, lanes=lanes):
            is_left, is_right = span.start + lanes <= split, span.start >= split
            for is_dropped in branches(is_left if upper else is_right):
                lies_left = first_lanes(split - span.start, lanes)
                result[span] = 0 if is_dropped else select(lies_left ^ upper, source[span], 0)
        row.value = select(row.value + 1 == rows, 0, row.value + 1)


def keep_triangle(plan: Plan, x: Buffer, out: Buffer, diagonal: int, *, upper: bool) -> None:
    """`tril` or `triu` into a contiguous `out`."""
    (rows, columns), bits = out.shape[-2:], UNSIGNED_OF_SIZE[out.element.size]
    source = contiguous(plan, x).bits_as(bits)
    call = _keep_triangle(source, out.bits_as(bits), rows, columns, diagonal + (not upper), upper=upper)
    plan.launch(call, tasks=math.prod(out.shape[:-1]), cost=5 + columns / 4)


@kernel
def triangle_indices(out: Pointer, count: Value, rows: Value, columns: Value, edge: Value, is_lower: Value) -> None:
    """List the rows and then the columns of the `count` places left of column `row + edge`, or of the others."""
    done = Variable(0)
    for row in loop(rows):
        split = minimum(maximum(row + edge, 0), columns)
        first, stop = select(is_lower != 0, 0, split), select(is_lower != 0, split, columns)
        place = out + (done.value - first)
        for span in spans(first, stop, lanes=target().lanes(out.element)):
            place[span], (place + count)[span] = row, span.indices
        done.value += stop - first
