"""Pack the part of a square matrix that lies above its diagonal."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, kernel, spans, target, tasks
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
