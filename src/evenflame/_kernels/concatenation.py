"""Concatenation of many contiguous parts, whose addresses and sizes come in tables that are made for each call."""

from __future__ import annotations

from evenflame._codegen.builder import (
    Pointer,
    Value,
    kernel,
    loop,
    spans,
    split_index,
    target,
    tasks,
)

SHARED_TASKS = 64


@kernel
def concatenate(
    out: Pointer,
    sources: Pointer,
    starts: Pointer,
    widths: Pointer,
    count: Value,
    rows: Value,
    length: Value,
    bands: Value,
) -> None:
    """Each of `count` parts has `rows` rows of its own width. They go to `out`'s rows of `length`, from its start on.

    `sources` holds the parts' addresses, and `bands` is the number of tasks.
    """
    for task in tasks():
        first, stop = (split_index(count * edge, bands)[0] for edge in (task, task + 1))
        for part in loop(first, stop):
            source, start, width = Pointer.at(sources[part], out.element), starts[part], widths[part]
            for row in loop(rows):
                for span in spans(width, lanes=min(16, target().lanes(out.element))):
                    (out + (row * length + start))[span] = (source + row * width)[span]
