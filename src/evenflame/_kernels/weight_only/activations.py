"""Quantize the input of a product to int8, each group of each row by itself, in the layout that the microkernel reads.

The result is int32 words, `[tile of rows, group, row of the tile, record]`. A record is the group's codes, then its
scale, then what the zero points need: see `Record`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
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
    tasks,
    unchecked_integer,
    when,
)
from evenflame._kernels.iteration import Odometer, merged_dims
from evenflame._kernels.matrices import with_dense_rows

_HIGHEST_CODE = 127
_MOST_LANES = 32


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


def _quantize_group(x: Pointer, count: Value | None, out: Pointer, record: Record) -> None:
    """`count` is how many values a short last group has, and None for a whole one."""
    # Several registers at a time, since narrowing packs the codes of several into one.
    lanes = min(_MOST_LANES, record.group_size & -record.group_size)

    def starts() -> Iterable[Value | int]:
        return [0] if lanes == record.group_size else loop(0, record.group_size, lanes)

    def load(first: Value | int) -> Value:
        return x[Span(first, lanes, None if count is None else first_lanes(count - first, lanes))].to(F32)

    # As integers, the bits of magnitudes sort as the floats do, with NaN above all. So a NaN reaches the scale.
    peaks = Variable(constant(0, I32, lanes))
    for first in starts():
        peaks.value = maximum(peaks.value, load(first).bits_as(I32) & 0x7FFFFFFF)
    scale = _across_lanes(peaks.value, maximum).bits_as(F32) / _HIGHEST_CODE
    is_usable = (scale > 0) & (scale < float("inf"))
    sums = Variable(constant(0, I32, lanes))
    for first in starts():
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
        places, pitch = out + (tile * groups * tile_rows + row) * record.words, tile_rows * record.words
        whole, rest = split_index(columns, record.group_size)
        for group in loop(whole):
            _quantize_group(x + (start + group * record.group_size), None, places + group * pitch, record)
        with when(rest != 0):
            _quantize_group(x + (start + columns - rest), rest, places + whole * pitch, record)


def quantize_activations(plan: Plan, x: Buffer, rows: int, groups: int, record: Record, tile_rows: int) -> Buffer:
    """Plan the records of the `rows` rows of `x`. Tiles have even heights, so an odd last row is repeated."""
    x = with_dense_rows(plan, x)
    out = plan.temporary(I32, (-(-rows // tile_rows), groups, tile_rows, record.words))
    starts = Odometer.over(plan, merged_dims([x], range(x.ndim - 1)))
    plan.launch(
        _quantize_activations(x, starts, (rows, x.shape[-1], groups), out, record=record, tile_rows=tile_rows),
        tasks=rows if tile_rows == 1 else rows + rows % 2,
        cost=groups * (20 + record.group_size / 2),
    )
    return out
