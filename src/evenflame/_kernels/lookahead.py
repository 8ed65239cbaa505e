"""Memory that will soon be needed, fetched a line at a time from inside a loop of arithmetic.

Asking for many lines at once stalls the core for as long as loading them would.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import I64, Pointer, Span, Value, Variable, local_array, loop, minimum, vector
from evenflame._kernels.matrices import Matrix

_LINE = 64
_MOST_LINES = 128
_LANES = 4


class Lines(NamedTuple):
    """A subroutine argument: addresses to fetch."""

    addresses: Any
    last: Any

    def fetch(self, turn: Value) -> None:
        Pointer.at(self.addresses[minimum(turn, self.last)], I64).prefetch(cache_level=2)


class Lookahead:
    """Collects lines. It drops those that it has no room for, and any address will do: fetching never faults."""

    def __init__(self) -> None:
        self._addresses, self._last = local_array(I64, 1 + _MOST_LINES + _LANES), Variable(0)
        self._addresses[0] = self._addresses.address

    def add(self, matrix: Matrix, rows: Value | int, columns: Value | int) -> None:
        """The matrix's rows must be dense."""
        for row in loop(rows):
            start = matrix.at(row).data.address
            stop = start + columns * matrix.data.element.size
            for address in loop(start & -_LINE, stop, _LANES * _LINE):
                last = self._last.value
                self._addresses[Span(last + 1, _LANES)] = vector(range(0, _LANES * _LINE, _LINE), I64) + address
                self._last.value = minimum(last + minimum((stop - address + (_LINE - 1)) >> 6, _LANES), _MOST_LINES)

    @property
    def lines(self) -> Lines:
        return Lines(self._addresses, self._last.value)
