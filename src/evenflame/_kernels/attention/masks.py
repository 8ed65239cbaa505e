"""Masks, and each query's extent: from its first unmasked key to just past its last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from evenflame._codegen.builder import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I32,
    I64,
    U8,
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    any_lane,
    as_value,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    split_index,
    tasks,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.matrices import Batch, Matrix, without_repeats

MASKED = -math.inf

_LOWEST_FINITE = {F16: "-0x1.ffcp15", BF16: "-0x1.fep127", F32: "-0x1.fffffep127", F64: "-0x1.fffffffffffffp1023"}
_SCAN_LANES = 16
_QUERIES_PER_TASK = 64


def bias_of(mask: Value, stored_as: Scalar) -> Value:
    """What a mask adds to a score. False, -inf and the lowest finite number all give `MASKED`."""
    if stored_as.is_float:
        return select(mask <= float.fromhex(_LOWEST_FINITE[stored_as]), MASKED, mask)
    return select(mask == 0, MASKED, mask.like(0))


def readable_mask(plan: Plan, mask: Buffer | None) -> Buffer | None:
    """With dense rows, and with booleans as bytes, which shuffle better."""
    if mask is None:
        return None
    if mask.strides[-1] != 1:
        distinct = without_repeats(mask)
        mask = contiguous(plan, distinct if mask.strides[-2] else distinct.narrow(-2, 0, 1)).expand(mask.shape)
    mask = mask.strided(mask.shape, (*mask.strides[:-1], 1))
    return mask.bits_as(U8) if mask.element is BOOL else mask


def extent_of(extents: Matrix, query: Value) -> tuple[Value, Value]:
    """The first key and the stop. Both are 0 if every key is masked."""
    return extents.data[query].to(I64), extents.at(1).data[query].to(I64)


class Reach(NamedTuple):
    """The extents of several queries, together."""

    first: Value
    latest_first: Value
    stop: Value
    longest: Value

    @staticmethod
    def of(extents: Matrix, top: Value, count: Value) -> Reach:
        earliest, latest, end, longest = Variable(I32.highest), Variable(0), Variable(0), Variable(0)
        for query in loop(top, top + count):
            first, stop = extent_of(extents, query)
            earliest.value = select(stop == 0, earliest.value, minimum(first, earliest.value))
            latest.value, end.value = maximum(first, latest.value), maximum(stop, end.value)
            longest.value = maximum(stop - first, longest.value)
        return Reach(minimum(earliest.value, end.value), latest.value, end.value, longest.value)


def _masked_run(edge: Pointer, limit: Value, direction: int) -> Value:
    """How many of the `limit` entries after `edge` (direction 1) or before it (-1) are masked in a row."""
    count = Variable(0)

    def skip(lanes: int) -> None:
        all_masked = Variable(True)
        with repeat_while(lambda: all_masked.value & (count.value + lanes <= limit)):
            entries = edge[Span(count.value if direction > 0 else -count.value - lanes, lanes)]
            numbers = entries if entries.element.is_float else entries.to(F32)
            all_masked.value = ~any_lane(bias_of(numbers, edge.element) != MASKED)
            count.value += select(all_masked.value, lanes, 0)

    skip(_SCAN_LANES)
    skip(1)
    return count.value


@kernel
def _find_extents(batch: Batch, queries: Value, keys: Value, diagonal: Value) -> None:
    """Query i sees no key past `i + diagonal`."""
    bands = split_index(queries + (_QUERIES_PER_TASK - 1), _QUERIES_PER_TASK)[0]
    for task in tasks():
        member, band = split_index(task, bands)
        extents, mask = batch.member(member)
        for query in loop(band * _QUERIES_PER_TASK, minimum((band + 1) * _QUERIES_PER_TASK, queries)):
            first, stop = as_value(0), minimum(query + diagonal + 1, keys)
            if mask:
                row = mask.at(query).data
                stop -= _masked_run(row + stop, stop, -1)
                first = _masked_run(row, stop, 1)
            extents.data[query], extents.at(1).data[query] = first, stop


def find_extents(plan: Plan, mask: Buffer | None, is_causal: bool, shape: Sequence[int]) -> Buffer:
    """For scores of `shape`, matrices whose two rows are the first keys and the stops."""
    *batch, queries, keys = shape
    mask = mask and without_repeats(mask)
    distinct = mask.shape[:-2] if mask else ()
    extents = plan.temporary(I32, (*distinct, 2, queries))
    plan.launch(
        _find_extents(Batch.of(plan, [extents, mask]), queries, keys, 0 if is_causal else keys),
        tasks=math.prod(distinct) * -(-queries // _QUERIES_PER_TASK),
        cost=_QUERIES_PER_TASK * (20 + keys / 8 if mask else 2),
    )
    return extents.expand((*batch, 2, queries))
