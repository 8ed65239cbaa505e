"""Concatenation of many contiguous parts, whose addresses and sizes come in tables that are made for each call."""

from __future__ import annotations

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Number,
    Plan,
    Pointer,
    Value,
    kernel,
    loop,
    spans,
    split_index,
    target,
    tasks,
)

_TASKS = 64


@kernel
def _concatenate(out: Pointer, addresses: Pointer, starts: Pointer, count: Value, rows: Value) -> None:
    row_length = starts[count]
    for task in tasks():
        first, stop = (split_index(count * edge, _TASKS)[0] for edge in (task, task + 1))
        for part in loop(first, stop):
            source, start = Pointer.at(addresses[part], out.element), starts[part]
            width = starts[part + 1] - start
            for row in loop(rows):
                for span in spans(width, lanes=min(16, target().lanes(out.element))):
                    (out + (row * row_length + start))[span] = (source + row * width)[span]


def concatenate(
    plan: Plan, out: Buffer, addresses: Buffer, starts: Buffer, count: Number, rows: Number, cycles: int
) -> None:
    """Each part has `rows` rows, and fills each of `out`'s from its entry of `starts` to the next."""
    assert addresses.element is starts.element is I64
    plan.launch(_concatenate(out, addresses, starts, count, rows), tasks=_TASKS, cost=cycles / _TASKS)
