"""Quantize the input of a product to int8, each group of each row by itself, in the layout that the microkernel reads.

The result is int32 words, `[tile of rows, group, row of the tile, record]`. A record is the group's codes, then its
scale, then what the zero points need: see `Record`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from evenflame._codegen.builder import (
    F32,
    I16,
    I32,
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    constant,
    first_lanes,
    kernel,
    loop,
    maximum,
    minimum,
    round_even,
    select,
    shuffle,
    split_index,
    target,
    tasks,
    unchecked_integer,
)
from evenflame._kernels.iteration import Odometer, merged_dims
from evenflame._kernels.matrices import with_dense_rows

_HIGHEST_CODE = 127


class Record(NamedTuple):
    """The layout of one quantized group."""

    group_size: int
    element: Scalar
    """int8, or int16 for a target that multiplies those. Each four shorts are then in the order 0, 2, 1, 3."""
    sum_factor: int | None
    """The last word is this times the sum of the codes. If None, it is that sum as a float."""

    @property
    def scale_at(self) -> int:
        return self.group_size * self.element.size // I32.size

    @property
    def sum_at(self) -> int:
        return self.scale_at + 1

    @property
    def words(self) -> int:
        return self.scale_at + 2


def _across_lanes(values: Value, join: Callable[[Value, Value], Value]) -> Value:
    """Integers, so the order cannot matter."""
    while values.lanes > 1:
        half = values.lanes // 2
        values = join(shuffle(values, values, range(half)), shuffle(values, values, range(half, 2 * half)))
    return values


def _quantize_group(x: Pointer, count: Value, out: Pointer, record: Record) -> None:
    lanes = min(target().lanes(F32), record.group_size & -record.group_size)

    def load(first: Value) -> Value:
        return x[Span(first, lanes, first_lanes(count - first, lanes))].to(F32)

    # As integers, the bits of magnitudes sort as the floats do, with NaN above all. So a NaN reaches the scale.
    peaks = Variable(constant(0, I32, lanes))
    for first in loop(0, record.group_size, lanes):
        peaks.value = maximum(peaks.value, load(first).bits_as(I32) & 0x7FFFFFFF)
    scale = _across_lanes(peaks.value, maximum).bits_as(F32) / _HIGHEST_CODE
    is_usable = (scale > 0) & (scale < float("inf"))
    sums = Variable(constant(0, I32, lanes))
    for first in loop(0, record.group_size, lanes):
        rounded = select(is_usable, round_even(load(first) / scale), 0)
        codes = unchecked_integer(minimum(maximum(rounded, -_HIGHEST_CODE), _HIGHEST_CODE), I32)
        sums.value += codes
        if record.element is I16:
            codes = shuffle(codes, codes, [start + at for start in range(0, lanes, 4) for at in (0, 2, 1, 3)])
        out.cast(record.element)[Span(first, lanes)] = codes
    total = _across_lanes(sums.value, Value.__add__)
    out[record.scale_at] = scale.bits_as(I32)
    out[record.sum_at] = total.to(F32).bits_as(I32) if record.sum_factor is None else total * record.sum_factor


@kernel
def _quantize_activations(
    x: Pointer, starts: Odometer, shape: tuple[Value, Value, Value], out: Pointer, *, record: Record, tile_rows: int
) -> None:
    rows, columns, groups = shape
    for task in tasks():
        (start,) = starts.offsets(minimum(task, rows - 1), 1)
        tile, row = split_index(task, tile_rows)
        for group in loop(groups):
            first = group * record.group_size
            place = out + ((tile * groups + group) * tile_rows + row) * record.words
            _quantize_group(x + (start + first), columns - first, place, record)


def quantize_activations(plan: Plan, x: Buffer, rows: int, groups: int, record: Record, tile_rows: int) -> Buffer:
    """Plan the records of the `rows` rows of `x`. Tiles have even heights, so an odd last row is repeated."""
    x = with_dense_rows(plan, x)
    out = plan.temporary(I32, (-(-rows // tile_rows), groups, tile_rows, record.words))
    starts = Odometer.over(plan, merged_dims([x], range(x.ndim - 1)))
    plan.launch(
        _quantize_activations(x, starts, (rows, x.shape[-1], groups), out, record=record, tile_rows=tile_rows),
        tasks=rows if tile_rows == 1 else rows + rows % 2,
        cost=groups * (20 + record.group_size),
    )
    return out
