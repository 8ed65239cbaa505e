"""Software prefetching for the implicit GEMM: one cache line every few terms, since a burst would stall the core."""

from __future__ import annotations

from evenflame._codegen.builder import (
    I64,
    U8,
    Pointer,
    Span,
    Value,
    Variable,
    local_array,
    loop,
    maximum,
    minimum,
    split_index,
    vector,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.microkernel import BLOCK

_AT_ONCE = 8
_MOST_LINES = 512


def lines_in(count: Value, pointer: Pointer, sharers: Value | int = 1) -> Value:
    """How many lines `count` elements take, for each of `sharers`."""
    return split_index(count * pointer.element.size + (sharers * LINE_BYTES - 1), sharers * LINE_BYTES)[0]


class Prefetches:
    """A list of lines for one tile: `add` some, `start`, and then `step` up to `BLOCK` times before each `resume`."""

    def __init__(self) -> None:
        self._addresses = local_array(I64, _MOST_LINES + BLOCK + _AT_ONCE)
        self._count, self._stale, self._cursor = Variable(0), Variable(_MOST_LINES + BLOCK), Variable(0)

    def add(self, first: Pointer, lines: Value | int) -> None:
        count, offsets = self._count.value, vector(range(0, _AT_ONCE * LINE_BYTES, LINE_BYTES), I64)
        self._count.value = minimum(count + lines, _MOST_LINES)
        is_short = isinstance(lines, int) and lines <= _AT_ONCE
        for line in [0] if is_short else loop(0, self._count.value - count, _AT_ONCE):
            self._addresses[Span(count + line, _AT_ONCE)] = offsets + (first.address + line * LINE_BYTES)

    def add_share(self, first: Pointer, position: Value, lines: Value) -> None:
        """Add one of the equal parts of a long array that several tiles fetch between them."""
        self.add(first.cast(U8) + position * lines * LINE_BYTES, lines)

    def start(self) -> None:
        """Steps past the end of the list fetch the list itself, which is at hand."""
        count = self._count.value
        for position in loop(count, maximum(self._stale.value, count + 1), _AT_ONCE):
            self._addresses[Span(position, _AT_ONCE)] = self._addresses.address
        self._stale.value, self._count.value, self._cursor.value = count, 0, self._addresses.address

    def resume(self) -> None:
        """Go back to the end of the list if the steps have passed it, so that there is room for more."""
        self._cursor.value = minimum(self._cursor.value, (self._addresses + self._stale.value).address)

    def step(self) -> None:
        Pointer.at(Pointer.at(self._cursor.value, I64)[0], U8).prefetch(cache_level=2)
        self._cursor.value += I64.size
