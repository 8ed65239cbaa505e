"""Copies whose source and destination are dense along different dimensions, turned in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    kernel,
    loop,
    minimum,
    shuffle,
    split_index,
    sym_max,
    sym_min,
    tasks,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.iteration import Dim, Odometer, merged_dims

_SEGMENT_BYTES = 16  # Shuffles are cheap only within such a part of a register.
_ELEMENTS_PER_TASK = 4096


def _joined(parts: Sequence[Value]) -> Value:
    while len(parts) > 1:
        parts = [shuffle(x, y, range(2 * x.lanes)) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def transposed(rows: Sequence[Value]) -> Sequence[Value]:
    """Transpose each square of `len(rows)` lanes, by interleaving the two halves again and again."""
    side, lanes = len(rows), rows[0].lanes
    half = side // 2
    low = [lane - lane % side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [pick + half for pick in low]
    for _ in range(half.bit_length()):
        rows = [shuffle(rows[i], rows[i + half], picks) for i in range(half) for picks in (low, high)]
    return rows


def load_columns(rows: Sequence[Pointer], count: int) -> list[Value]:
    """The first `count` elements of each row, as `count` vectors with a lane for each row.

    Both numbers are powers of two. The loads place whole segments, which saves the costly shuffles.
    """
    side = min(count, len(rows), _SEGMENT_BYTES // rows[0].element.computed.size)
    columns: list[Value] = []
    for first in range(0, count, side):
        parts = [row[Span(first, side)] for row in rows]
        columns += transposed([_joined(parts[i::side]) for i in range(side)])
    return columns


@kernel
def _transpose(
    source: Pointer,
    out: Pointer,
    strides: tuple[Value, Value],
    planes: Odometer,
    shape: tuple[Value, Value],
    tile: tuple[Value, Value],
    tile_counts: tuple[Value, Value],
    *,
    side: int,
    squares: int,
) -> None:
    """`out[column, row] = source[row, column]`, several squares of rows at a time so as to fill whole lines.

    At an edge the last squares move back, and copy some elements again.
    """
    height = side * squares
    for task in tasks():
        band, tile_row = split_index(task, tile_counts[0])
        plane, tile_column = split_index(band, tile_counts[1])
        source_offset, out_offset = planes.offsets(plane, 2)
        top, left = tile_row * tile[0], tile_column * tile[1]
        for next_column in loop(left, minimum(left + tile[1], shape[1]), side):
            column = minimum(next_column, shape[1] - side)
            for next_row in loop(top, minimum(top + tile[0], shape[0]), height):
                row = minimum(next_row, shape[0] - height)
                corner = source + (source_offset + row * strides[0] + column)
                place = out + (out_offset + column * strides[1] + row)
                for first in range(0, height, side):
                    rows = [corner + (first + i) * strides[0] for i in range(side)]
                    for i, values in enumerate(load_columns(rows, side)):
                        (place + i * strides[1])[Span(first, side)] = values


def copy_transposed(plan: Plan, source: Buffer, out: Buffer) -> bool:
    """Plan `out[...] = source` if that is a transposition, and return whether it is."""
    dims = merged_dims([source, out], sorted(range(out.ndim), key=lambda dim: -out.strides[dim]))
    rows = next((dim for dim in dims if dim.strides[1] == 1 and dim.strides[0] > 1), None)
    columns = next((dim for dim in dims if dim.strides[0] == 1 and dim.strides[1] > 1), None)
    if rows is None or columns is None or not out.numel:
        return False
    _launch(plan, source, out, rows, columns, [dim for dim in dims if dim is not rows and dim is not columns])
    return True


def _launch(plan: Plan, source: Buffer, out: Buffer, rows: Dim, columns: Dim, planes: list[Dim]) -> None:
    widest = min(16, plan.target.lanes(source.element), rows.size, columns.size)
    side = 1 << widest.bit_length() - 1
    line = LINE_BYTES // out.element.size
    height = sym_min(rows.size, sym_max(line, _ELEMENTS_PER_TASK // sym_min(columns.size, 64) // line * line))
    width = sym_min(columns.size, sym_max(line, _ELEMENTS_PER_TASK // height // line * line))
    tile_counts = -(-rows.size // height), -(-columns.size // width)
    call = _transpose(
        source,
        out,
        (rows.strides[0], columns.strides[1]),
        Odometer.over(plan, planes),
        (rows.size, columns.size),
        (height, width),
        tile_counts,
        side=side,
        squares=2 if side < line and rows.size >= 2 * side else 1,
    )
    task_count = math.prod(dim.size for dim in planes) * math.prod(tile_counts)
    plan.launch(call, tasks=task_count, cost=40 + 4 * height * width / side)
