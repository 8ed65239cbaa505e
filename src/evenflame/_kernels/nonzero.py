"""List where contiguous truths hold. All sizes are run-time numbers, so one program serves every count and shape."""

from __future__ import annotations

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Number,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    any_lane,
    branches,
    kernel,
    loop,
    minimum,
    repeat_while,
    when,
)

_SKIPPED_AT_ONCE = 32


@kernel
def _nonzero(truths: Pointer, out: Pointer, table: Pointer, sizes: tuple[Value, ...]) -> None:
    ndim, numel, count, entry_step, dim_step = sizes
    shape, index = table, table + ndim
    length, found = shape[ndim - 1], Variable(0)
    last = out + (ndim - 1) * dim_step
    for start in loop(0, numel, length):
        row, first_found = truths + start, found.value
        for first in loop(0, length, _SKIPPED_AT_ONCE):
            stop, has_some = minimum(first + _SKIPPED_AT_ONCE, length), Variable(True)
            with when(first + _SKIPPED_AT_ONCE <= length):
                has_some.value = any_lane(row[Span(first, _SKIPPED_AT_ONCE)])
            with when(has_some.value):
                for position in loop(first, stop):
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


def nonzero(plan: Plan, truths: Buffer, out: Buffer, table: Buffer, sizes: tuple[Number, ...]) -> None:
    """`table` holds the shape and then as many zeros, which the kernel counts in.

    `sizes` are the numbers of dimensions, elements and truths, and `out`'s steps between entries and dimensions.
    """
    plan.launch(_nonzero(truths, out, table, sizes))
