"""A quick 64-bit fingerprint of an array's values, whatever its layout.

It is the wrapping sum of a mix of each element's bits with its logical index, so any order gives the same. The mix
is one-to-one, so a change to a single element always shows. It finds accidents, and does not resist forgery.
"""

from __future__ import annotations

import math

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import (
    F32,
    U32,
    U64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    is_nan,
    kernel,
    local_array,
    loop,
    minimum,
    select,
    spans,
    split_index,
    target,
    task_range,
    tasks,
    vector,
)
from evenflame._kernels.iteration import Dim, Odometer, merged_dims

_ELEMENTS_A_TASK = 1 << 13
_ODD_FACTORS = 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35


def _words(x: Value) -> list[Value]:
    if x.element.is_float:
        x = select(is_nan(x), math.nan, x).bits_as(U64 if x.element.size == 8 else U32)
    return [x.to(U32), (x.to(U64) >> 32).to(U32)] if x.element.size == 8 else [x.to(U32)]


def _mixed(state: Value, word: Value) -> Value:
    state = (state ^ word) * _ODD_FACTORS[1]
    return state ^ (state >> 15)


@kernel
def _mix_pieces(
    x: Pointer, sums: Pointer, rows: Odometer, row: tuple[Value, ...], pieces: tuple[Value, ...], *, dense: bool
) -> None:
    """A row is cut into `a_row` pieces, and a task takes `a_task` pieces."""
    (length, stride, index_step), (count, a_row, a_task), lanes = row, pieces, target().lanes(F32)
    lane_salts = vector(range(lanes), U32) * index_step.to(U32) * _ODD_FACTORS[0]
    for task in tasks():
        low, high = (Variable(vector([0] * lanes, U32)) for _ in range(2))
        for piece in loop(task * a_task, minimum((task + 1) * a_task, count)):
            which, part = split_index(piece, a_row)
            offset, first_index = rows.offsets(which, 2)
            start = part * _ELEMENTS_A_TASK
            for span in spans(start, minimum(start + _ELEMENTS_A_TASK, length), lanes=lanes):
                values = (x + offset)[span] if dense else (x + offset).gather(span.indices * stride, span.mask)
                state = lane_salts + (first_index + span.start * index_step + 1).to(U32) * _ODD_FACTORS[0]
                for word in _words(values):
                    state = _mixed(state, word)
                low.value += span.keep(state, 0)
                state *= _ODD_FACTORS[2]
                high.value += span.keep(state ^ (state >> 13), 0)
        for half, total in enumerate((low, high)):
            (spread := local_array(U32, lanes))[Span(0, lanes)] = total.value
            sums[2 * task + half] = sum((spread[lane] for lane in range(1, lanes)), spread[0])


@kernel
def _add_up(sums: Pointer, count: Value, out: Pointer) -> None:
    for half in loop(*task_range()):
        total = Variable(sums[half])
        for task in loop(1, count):
            total.value += sums[2 * task + half]
        out.cast(U32)[half] = total.value


def fingerprint(plan: Plan, x: Buffer, out: Buffer) -> None:
    """Write the fingerprint of `x`, which is not empty, to one 64-bit element."""
    indices = x.strided(x.shape, contiguous_strides(x.shape))
    in_memory_order = sorted(range(x.ndim), key=lambda dim: -(x.strides[dim] or math.inf))
    *outer, row = merged_dims([x, indices], in_memory_order) or [Dim(1, (1, 1))]
    a_row, a_task = -(-row.size // _ELEMENTS_A_TASK), max(_ELEMENTS_A_TASK // row.size, 1)
    count = x.numel // row.size * a_row
    task_count = -(-count // a_task)
    sums = out.bits_as(U32) if task_count == 1 else plan.temporary(U32, (task_count, 2))
    rows, pieces = Odometer.over(plan, outer), (count, a_row, a_task)
    call = _mix_pieces(x, sums, rows, (row.size, *row.strides), pieces, dense=row.strides[0] == 1)
    plan.launch(call, tasks=task_count, cost=_ELEMENTS_A_TASK / 3)
    if task_count > 1:
        plan.launch(_add_up(sums, task_count, out), tasks=2)
