"""Count contiguous truths, list where they hold, and keep the rows that they choose.

All sizes are run-time numbers, so one program serves every count and shape.
"""

from __future__ import annotations

from collections.abc import Iterator

from evenflame._codegen.builder import (
    I64,
    U8,
    Pointer,
    Span,
    Value,
    Variable,
    any_lane,
    branches,
    constant,
    kernel,
    loop,
    minimum,
    repeat_while,
    select,
    spans,
    target,
    when,
)

_SKIPPED_AT_ONCE = 32
_COUNTED_IN_BYTES = 128 * _SKIPPED_AT_ONCE


@kernel
def count_truths(truths: Pointer, out: Pointer, numel: Value) -> None:
    total, whole = Variable(0), numel & -_SKIPPED_AT_ONCE
    for start in loop(0, whole, _COUNTED_IN_BYTES):
        counts = Variable(constant(0, U8, _SKIPPED_AT_ONCE))
        for first in loop(start, minimum(start + _COUNTED_IN_BYTES, whole), _SKIPPED_AT_ONCE):
            counts.value += truths[Span(first, _SKIPPED_AT_ONCE)].to(U8)
        for lane in range(_SKIPPED_AT_ONCE):
            total.value += counts.value.lane(lane).to(I64)
    for position in loop(whole, numel):
        total.value += truths[position].to(I64)
    out[0] = total.value


def _candidates(truths: Pointer, length: Value) -> Iterator[Value]:
    """Loop over the positions, but for long stretches in which no truth holds."""
    for first in loop(0, length, _SKIPPED_AT_ONCE):
        has_some = Variable(True)
        with when(first + _SKIPPED_AT_ONCE <= length):
            has_some.value = any_lane(truths[Span(first, _SKIPPED_AT_ONCE)])
        with when(has_some.value):
            yield from loop(first, minimum(first + _SKIPPED_AT_ONCE, length))


@kernel
def compress(
    truths: Pointer, rows: Pointer, out: Pointer, length: Value, count: Value, step: Value, width: Value
) -> None:
    """Keep `count` of `length` rows, which are `step` apart and have `width` dense elements."""
    found = Variable(0)
    for is_vector in branches(width == 1):
        for position in _candidates(truths, length):
            # For single elements, storing before the test leaves no branch to mispredict.
            with when((found.value < count) & (True if is_vector else truths[position])):
                if is_vector:
                    out[found.value] = rows[position * step]
                else:
                    for span in spans(width, lanes=min(16, target().lanes(out.element))):
                        (out + found.value * width)[span] = (rows + position * step)[span]
            found.value += truths[position].to(I64)


@kernel
def nonzero(
    truths: Pointer, out: Pointer, table: Pointer, ndim: Value, numel: Value, count: Value, by_dim: Value
) -> None:
    """`out` has a row for each truth, or `by_dim` for each dimension.

    `table` holds the shape and then as many zeros, which the kernel counts in.
    """
    entry_step, dim_step = select(by_dim != 0, 1, ndim), select(by_dim != 0, count, 1)
    shape, index = table, table + ndim
    length, found = shape[ndim - 1], Variable(0)
    last = out + (ndim - 1) * dim_step
    for start in loop(0, numel, length):
        row, first_found = truths + start, found.value
        for position in _candidates(row, length):
            # Storing before the test leaves no branch to mispredict.
            with when(found.value < count):
                last[found.value * entry_step] = position
            found.value += row[position].to(I64)
        for dim in loop(ndim - 1):
            own = index[dim]
            for entry in loop(first_found, minimum(found.value, count)):
                out[entry * entry_step + dim * dim_step] = own
        carried = Variable(ndim - 2)
        with repeat_while(lambda: carried.value >= 0):  # noqa: B023
            following = index[carried.value] + 1
            for wraps in branches(following == shape[carried.value]):
                index[carried.value] = 0 if wraps else following
                carried.value = carried.value - 1 if wraps else -1
