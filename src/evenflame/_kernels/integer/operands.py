"""Bring the operands of an integer convolution into the types and layouts that its tiles read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenflame._codegen.builder import (
    I8,
    I32,
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Value,
    Variable,
    branches,
    constant,
    kernel,
    loop,
    round_up,
    spans,
    split_index,
    target,
    tasks,
)
from evenflame._codegen.dot_products import Factors
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.iteration import merged_dims

_MOST_CHANNELS_GATHERED = 4


def as_factor(byte: Value, element: Scalar) -> Value:
    """An unsigned byte in the type that is multiplied. A signed one holds it less 128, as it does the zero point."""
    return (byte ^ 128 if element is I8 else byte).to(element)


@kernel
def _frame(
    x: Pointer,
    zero: Pointer,
    out: Pointer,
    line_starts: Pointer,
    lines: Value,
    strides: tuple[Value, Value, Value],
    shape: tuple[Value, Value],
    margins: tuple[Value, Value],
    *,
    is_dense: bool,
) -> None:
    """A task is one line of pixels of the result. A line that starts at -1 is all padding."""
    (width, channels), lanes = shape, target().lanes(out.element)
    before, inside = margins[0] * channels, width * channels
    length, padding = before + inside + margins[1] * channels, as_factor(zero[0], out.element)
    for task in tasks():
        image, line = split_index(task, lines)
        start, row = line_starts[line], out + task * length
        for is_padding in branches(start < 0):
            gaps: list[tuple[Value | int, Value]]
            gaps = [(0, length)] if is_padding else [(0, before), (before + inside, length)]
            for first, stop in gaps:
                for span in spans(first, stop, lanes=lanes):
                    row[span] = padding
            if is_padding:
                continue
            source, middle = x + (image * strides[0] + start), row + before
            for span in spans(inside, lanes=lanes) if is_dense else ():
                middle[span] = as_factor(source[span], out.element)
            for channel in () if is_dense else loop(channels):
                plane, place = source + channel * strides[2], middle + channel
                for pixel in loop(width):
                    place[pixel * channels] = as_factor(plane[pixel * strides[1]], out.element)


def framed(plan: Plan, x: Buffer, zero: Buffer, margins: Sequence[tuple[int, int]], element: Scalar) -> Buffer:
    """`x` [image, *position, channel] as contiguous `element`s, padded with `zero`. A word past the end may be read."""
    is_dense = [dim.strides for dim in merged_dims([x], (x.ndim - 2, x.ndim - 1))] in ([], [(1,)])
    if not is_dense and x.shape[-1] > _MOST_CHANNELS_GATHERED:
        x, is_dense = contiguous(plan, x), True
    images, *space, channels = x.shape
    shape = (images, *(size + sum(pair) for size, pair in zip(space, margins, strict=True)), channels)
    out = plan.temporary(element, [math.prod(shape) + I32.size]).narrow(0, 0, math.prod(shape)).reshape(*shape)
    starts = np.zeros(1, np.int64)
    for size, stride in zip(space[:-1], x.strides[1:], strict=False):
        starts = np.add.outer(starts, np.arange(size) * stride)
    starts = np.pad(starts, [(0, 0), *margins[:-1]], constant_values=-1)
    geometry = (x.strides[0], *x.strides[-2:]), x.shape[-2:], margins[-1]
    call = _frame(x, zero, out, plan.table(starts), starts.size, *geometry, is_dense=is_dense)
    plan.launch(call, tasks=images * starts.size, cost=20 + shape[-2] * channels / (16 if is_dense else 1))
    return out


@kernel
def _sum_rows(rows: Pointer, sums: Pointer, stride: Value, length: Value) -> None:
    lanes = target().lanes(I32)
    for row in tasks():
        totals = Variable(constant(0, I32, lanes))
        for span in spans(row * stride, row * stride + length, lanes=lanes):
            totals.value += rows[span].to(I32)
        found = totals.value
        (sums.cast(rows.element) + row * stride).cast(I32)[0] = sum(map(found.lane, range(1, lanes)), found.lane(0))


def packed(plan: Plan, weight: Buffer, groups: int, columns: int, run: int, factors: Factors) -> Buffer:
    """`weight` [out, *tap, in] as words [panel, 1 + word, column], which open with the sum of each column's weights.

    Each group has whole panels, and each `run` of terms has whole words: zeros fill them up.
    """
    outputs, runs = weight.shape[0] // groups, math.prod(weight.shape[1:]) // run
    height, padded_run = round_up(outputs, columns), round_up(run, factors.per_word)
    length = factors.per_word + runs * padded_run
    panels, words = groups * height // columns, length // factors.per_word

    def fill(plan: Plan, source: Buffer, result: Buffer) -> None:
        rows = plan.temporary(factors.right, (groups * height, length))
        if height != outputs or padded_run != run:
            copy(plan, 0, rows)
        terms = rows.strided(
            (groups, outputs, runs, run), (height * length, length, padded_run, 1), skip=factors.per_word
        )
        copy(plan, contiguous(plan, source).reshape(*terms.shape), terms)
        call = _sum_rows(terms, rows, length, runs * padded_run)
        plan.launch(call, tasks=groups * height, cost=30 + length / 8)
        copy(plan, replace(rows, element=I32).strided(result.shape, (columns * words, 1, words)), result)

    return plan.derived(weight, ("integer panels", groups, run, factors), I32, (panels, words, columns), fill)
