"""Gather and scatter: reading and writing along one dimension, at positions that a tensor gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    I64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    any_lane,
    branches,
    fail,
    kernel,
    loop,
    minimum,
    repeat_while,
    select,
    spans,
    split_index,
    sym_min,
    target,
    tasks,
    when,
)
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import typical
from evenflame._kernels.elementwise import Access, access_of, map_elements, read, write
from evenflame._kernels.iteration import Dim, Odometer, merged_dims

Combine = Callable[[Value, Value], Value]
"""From what a place holds and what arrives, to what it holds next."""

_GATHERED_PER_TASK = 2048
_SCATTERED_PER_TASK = 512
_SCATTERED_COLUMNS_PER_TASK = 128


def fail_on_any(bad: Value, detail: Value) -> None:
    """Fail with `detail` from the first lane that is `bad`, if there is one."""
    with when(any_lane(bad)):
        first = Variable(0)
        for lane in reversed(range(bad.lanes)):
            first.value = select(bad.lane(lane), detail.lane(lane), first.value)
        fail(first.value)


@record
class _Checked:
    wraps: bool

    def __call__(self, index: Value, size: Value) -> Value:
        given = index.to(I64)
        position = select(given < 0, given + size, given) if self.wraps else given
        fail_on_any((position < 0) | (position >= size), given)
        return position


def checked_positions(
    plan: Plan, index: Buffer, size: int, error: Callable[[int], Exception], *, wraps: bool
) -> Buffer:
    """A private copy of `index` with every entry in `range(size)`. If `wraps`, negative ones count from the end."""
    if size == 0 and index.numel:
        raise error(0)
    distinct = [
        min(length, 1) if stride == 0 else length for length, stride in zip(index.shape, index.strides, strict=True)
    ]
    positions = plan.temporary(I32 if size <= I32.highest else I64, distinct)
    map_elements(plan, _Checked(wraps), [positions], [index.strided(distinct, index.strides), size], error=error)
    return positions.expand(index.shape)


class _Operands(NamedTuple):
    """Pointers or strides: of the array that is indexed, the positions, and the array that follows them."""

    indexed: Any
    positions: Any
    listed: Any


def _accesses(columns: Dim) -> _Operands:
    return _Operands(*map(access_of, columns.strides))


def _row_starts(data: _Operands, rows: Odometer, row: Value) -> list[Pointer]:
    return [pointer + offset for pointer, offset in zip(data, rows.offsets(row, 3), strict=True)]


@kernel
def _gather(
    data: _Operands,
    planes: Odometer,
    row_strides: _Operands,
    strides: _Operands,
    pitch: Value,
    shape: tuple[Value, Value],
    band: Value,
    tile_counts: tuple[Value, Value],
    *,
    accesses: tuple[Access, ...],
) -> None:
    """A task is a band of short rows, or a chunk of a long one."""
    lanes = min(16, target().lanes(data.listed.element))
    for task in tasks():
        strip, chunk = split_index(task, tile_counts[1])
        plane, number = split_index(strip, tile_counts[0])
        origins, left = _row_starts(data, planes, plane), chunk * _GATHERED_PER_TASK
        for row in loop(number * band, minimum((number + 1) * band, shape[0])):
            source, positions, out = (start + row * step for start, step in zip(origins, row_strides, strict=True))
            for span in spans(left, minimum(left + _GATHERED_PER_TASK, shape[1]), lanes=lanes):
                if accesses[1] == "repeated":
                    value = read(source + positions[0].to(I64) * pitch, span, strides.indexed, accesses[0])
                else:
                    along = read(positions, span, strides.positions, accesses[1]).to(I64) * pitch
                    value = source.gather(along + span.indices * strides.indexed, span.mask)
                write(out, span, strides.listed, accesses[2], value)


def _aligned(indexed: Buffer, dim: int, positions: Buffer, listed: Buffer) -> _Operands:
    """The operands in one shape, with the indexed array standing still along `dim`."""
    strides = [0 if at == dim else stride for at, stride in enumerate(indexed.strides)]
    return _Operands(indexed.strided(listed.shape, strides), positions.expand(listed.shape), listed)


def gather(plan: Plan, source: Buffer, dim: int, positions: Buffer, out: Buffer) -> None:
    """Plan `out[i, j, k] = source[i, positions[i, j, k], k]`, for checked positions and `dim` = 1."""
    if not out.numel:
        return
    data = _aligned(source, dim, positions, out)
    dims = merged_dims(data, range(out.ndim))
    columns = dims.pop() if dims else Dim(1, (1, 1, 1))
    rows = dims.pop() if dims else Dim(1, (0, 0, 0))
    band, chunks = sym_min(rows.size, 1 + _GATHERED_PER_TASK // columns.size), -(-columns.size // _GATHERED_PER_TASK)
    tile_counts, accesses = (-(-rows.size // band), chunks), _accesses(columns)
    strides = _Operands(*rows.strides), _Operands(*columns.strides), source.strides[dim]
    tiling = (rows.size, columns.size), band, tile_counts
    call = _gather(data, Odometer.over(plan, dims), *strides, *tiling, accesses=accesses)
    cost = 30 + band * (5 + columns.size / chunks * (0.3 if accesses.positions == "repeated" else 2))
    plan.launch(call, tasks=math.prod(dim.size for dim in dims) * math.prod(tile_counts), cost=cost)


@kernel
def _scatter(
    data: _Operands,
    planes: Odometer,
    row_strides: _Operands,
    bands: tuple[Value, Value, Value],
    strides: _Operands,
    steps: _Operands,
    length: Value,
    width: Value,
    chunks: Value,
    *,
    accesses: tuple[Access, ...],
    combine: Combine,
    vectorised: bool,
    is_one_column: bool,
) -> None:
    """A task owns its columns of a band of rows, and walks each list in order, so duplicates resolve one way.

    `bands` is the number of rows in a plane, the height of a band, and how many bands that makes.
    """
    lanes = min(16, target().lanes(data.indexed.element)) if vectorised else 1
    rows, height, band_count = bands
    for task in tasks():
        strip, chunk = split_index(task, chunks)
        plane, band = split_index(strip, band_count)
        origins, left = _row_starts(data, planes, plane), chunk * _SCATTERED_COLUMNS_PER_TASK
        for row in loop(band * height, minimum((band + 1) * height, rows)):
            out, positions, source = (start + row * step for start, step in zip(origins, row_strides, strict=True))
            for entry in loop(length):
                here, arriving = positions + entry * steps.positions, source + entry * steps.listed
                if is_one_column:
                    place = out + here[0].to(I64) * steps.indexed
                    place[0] = combine(place[0], arriving[0])
                    continue
                for span in spans(left, minimum(left + _SCATTERED_COLUMNS_PER_TASK, width), lanes=lanes):
                    if vectorised:
                        place = out + here[0].to(I64) * steps.indexed
                        new = read(arriving, span, strides.listed, accesses[2])
                        old = read(place, span, strides.indexed, accesses[0])
                        write(place, span, strides.indexed, accesses[0], combine(old, new))
                    else:
                        column = span.start
                        along = here[column * strides.positions].to(I64) * steps.indexed
                        place = out + along + column * strides.indexed
                        place[0] = combine(place[0], arriving[column * strides.listed])


def scatter(plan: Plan, out: Buffer, dim: int, positions: Buffer, source: Buffer, combine: Combine) -> None:
    """Plan combining `source[i, j, k]` into `out[i, positions[i, j, k], k]`, for each j in turn."""
    if not source.numel:
        return
    data = _aligned(out, dim, positions, source)
    # The other dimensions are independent, so they are walked as the source lies in memory.
    leader = out if 0 in map(typical, source.strides) else source
    steps = [abs(typical(stride)) for stride in leader.strides]
    order = sorted(range(out.ndim), key=lambda at: -steps[at])
    inner: Sequence[Dim] = merged_dims(data, order[order.index(dim) + 1 :])
    columns = inner[-1] if inner else Dim(1, (1, 1, 1))
    dims = [*merged_dims(data, order[: order.index(dim)]), *inner[:-1]]
    chunks, length = -(-columns.size // _SCATTERED_COLUMNS_PER_TASK), source.shape[dim]
    vectorised = columns.strides[1] == 0
    rows = dims.pop() if dims else Dim(1, (0, 0, 0))
    height = sym_min(rows.size, 1 + _SCATTERED_PER_TASK // (length * columns.size))
    bands = -(-rows.size // height)
    call = _scatter(
        data,
        Odometer.over(plan, dims),
        _Operands(*rows.strides),
        (rows.size, height, bands),
        _Operands(*columns.strides),
        _Operands(out.strides[dim], data.positions.strides[dim], source.strides[dim]),
        length,
        columns.size,
        chunks,
        accesses=_accesses(columns) if vectorised else (),
        combine=combine,
        vectorised=vectorised,
        is_one_column=columns.size == 1,
    )
    cost = 30 + height * length * (4 + columns.size / chunks * (0.3 if vectorised else 3))
    plan.launch(call, tasks=math.prod(dim.size for dim in dims) * bands * chunks, cost=cost)


@kernel
def take_rows(table: Pointer, out: Pointer, first: Pointer, second: Pointer, sizes: Pointer) -> None:
    """`out[k] = table[first[k], second[k]]` for a contiguous table, or `table[first[k]]` if `second` is null.

    `sizes` holds the number of entries, the two dimensions' lengths, and the width of a row. An entry that is negative
    or too large ends the work, and sets that number to -1.
    """
    rows, columns, width = (sizes[at] for at in range(1, 4))
    entry = Variable(0)
    with repeat_while(lambda: entry.value < sizes[0]):
        row, column = first[entry.value], Variable(0)
        with when(second.address != 0):
            column.value = second[entry.value]
        for is_bad in branches((row < 0) | (row >= rows) | (column.value < 0) | (column.value >= columns)):
            if is_bad:
                sizes[0] = -1
                continue
            source, place = table + (row * columns + column.value) * width, out + entry.value * width
            for is_single in branches(width == 1):
                for span in [Span(0, 1)] if is_single else spans(width, lanes=min(16, target().lanes(out.element))):
                    place[span] = source[span]
        entry.value += 1
