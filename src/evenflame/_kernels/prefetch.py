"""Software prefetching, spread out: one cache line is requested for each turn of a loop of arithmetic.

Requesting many lines at once would stall the core for as long as loading them does.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Pointer,
    Span,
    Value,
    Variable,
    local_array,
    loop,
    minimum,
    split_index,
    vector,
    when,
)
from evenflame._kernels.matrices import Matrix

_LINE = 64
_MOST_LINES = 256
_LANES = 4


class Lines(NamedTuple):
    """A subroutine argument: addresses to fetch."""

    addresses: Any
    last: Any

    def fetch(self, turn: Value) -> None:
        Pointer.at(self.addresses[minimum(turn, self.last)], I64).prefetch(cache_level=2)

    def after(self, turns: Value) -> Lines:
        skipped = minimum(turns, self.last)
        return Lines(self.addresses + skipped, self.last - skipped)


class Prefetcher:
    """Collects lines. It drops those that it has no room for, and any address will do: fetching never faults."""

    def __init__(self, is_wanted: Value) -> None:
        self._is_wanted = is_wanted
        self._addresses, self._last = local_array(I64, 1 + _MOST_LINES + _LANES), Variable(0)
        self._addresses[0] = self._addresses.address

    def add(self, matrix: Matrix, rows: Value | int, columns: Value | int) -> None:
        """The matrix's rows must be dense."""
        with when(self._is_wanted):
            # The same count for every row, which the branch predictor can learn.
            size = matrix.data.element.size
            straddles = ((matrix.data.address | matrix.row_stride * size) & (_LINE - 1)) != 0
            count = split_index(columns * size + (_LINE - 1), _LINE)[0] + straddles.to(I64)
            for row in loop(rows):
                start, last = matrix.at(row).data.address, self._last.value
                taken = minimum(count, _MOST_LINES - last)
                for line in loop(0, taken, _LANES):
                    self._addresses[Span(last + 1 + line, _LANES)] = start + (vector(range(_LANES), I64) + line) * _LINE
                self._last.value = last + taken

    @property
    def lines(self) -> Lines:
        return Lines(self._addresses, self._last.value)
