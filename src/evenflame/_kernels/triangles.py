"""The triangles of a matrix: pack the upper one, and list the places of either."""

from __future__ import annotations

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    spans,
    target,
    tasks,
)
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
