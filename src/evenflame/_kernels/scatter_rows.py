"""Compute rows with an elementwise formula, and store each at the position that an index gives, in one launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Number,
    Plan,
    Pointer,
    Value,
    fail,
    kernel,
    loop,
    minimum,
    spans,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._kernels.elementwise import Access, Formula, Stream, access_of, read, write
from evenflame._kernels.iteration import Odometer, merged_dims

_COLUMNS_PER_TASK = 256


class _Index(NamedTuple):
    data: Any
    stride: Any
    length: Any
    limit: Any

    def checked(self, entry: Value) -> Value:
        position: Value = self.data[entry * self.stride].to(I64)
        with when((position < 0) | (position >= self.limit)):
            fail(position)
        return position


@kernel
def _scatter_rows(
    outputs: Sequence[Stream],
    inputs: Sequence[Stream | Value],
    index: _Index,
    planes: Odometer,
    width: Value,
    *,
    formula: Formula,
    accesses: tuple[Access, ...],
) -> None:
    """A task owns some columns of one plane and walks the index in order, so the last of equal positions wins."""
    streams = [*outputs, *(x for x in inputs if isinstance(x, Stream))]
    lanes = min(16, *(target().lanes(stream.data.element) for stream in streams))
    for entry in loop(index.length):  # Nothing may be written if any position is bad.
        index.checked(entry)
    for task in tasks():
        plane, chunk = split_index(task, split_index(width + (_COLUMNS_PER_TASK - 1), _COLUMNS_PER_TASK)[0])
        offsets, left = planes.offsets(plane, len(streams)), chunk * _COLUMNS_PER_TASK
        for entry in loop(index.length):
            numbers = [index.checked(entry)] * len(outputs) + [entry] * (len(streams) - len(outputs))
            rows: list[tuple[Pointer, Value, Access]] = [
                (stream.data + (offset + number * stream.row_stride), stream.column_stride, access)
                for stream, offset, number, access in zip(streams, offsets, numbers, accesses, strict=True)
            ]
            for span in spans(left, minimum(left + _COLUMNS_PER_TASK, width), lanes=lanes):
                loaded = (read(row, span, stride, access) for row, stride, access in rows[len(outputs) :])
                results = formula(*(next(loaded) if isinstance(x, Stream) else x.splat(lanes) for x in inputs))
                values = [results] if isinstance(results, Value) else results
                for (row, stride, access), value in zip(rows[: len(outputs)], values, strict=True):
                    write(row, span, stride, access, value)


def scatter_rows(
    plan: Plan,
    formula: Formula,
    outputs: Sequence[Buffer],
    inputs: Sequence[Buffer | Number],
    dim: int,
    index: Buffer,
    error: Callable[[int], Exception],
) -> None:
    """Plan `output[i, index[j], k] = formula(*inputs)[i, j, k]` for `dim` = 1, which may not be the last."""
    (length,), whole = index.shape, outputs[0].shape
    shape = (*whole[:dim], length, *whole[dim + 1 :])
    written = [x.strided(shape, x.strides) for x in outputs]
    given = [x.expand(shape) if isinstance(x, Buffer) else x for x in inputs]
    buffers = [*written, *(x for x in given if isinstance(x, Buffer))]
    planes = merged_dims(buffers, [at for at in range(len(shape) - 1) if at != dim])

    def stream(x: Buffer | Number) -> Stream | Number:
        return Stream(x, x.strides[dim], x.strides[-1]) if isinstance(x, Buffer) else x

    call = _scatter_rows(
        [*map(stream, written)],
        [*map(stream, given)],
        _Index(index, index.strides[0], length, whole[dim]),
        Odometer.over(plan, planes),
        shape[-1],
        formula=formula,
        accesses=tuple(access_of(x.strides[-1]) for x in buffers),
    )
    chunks = -(-shape[-1] // _COLUMNS_PER_TASK)
    cost = 30 + length * (5 + shape[-1] / chunks * len(buffers) / 8)
    plan.launch(call, tasks=math.prod(plane.size for plane in planes) * chunks, cost=cost, error=error)
