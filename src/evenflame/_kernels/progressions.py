"""Ranges whose ends may be symbolic sizes, which Python's own would fix."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from evenflame._codegen.symbolic import fixed


class _Progression:
    """Reading its attributes keeps the symbols. Using it as a sequence fixes them."""

    def __init__(self, start: Any, count: Any, step: int) -> None:
        self.start, self.length, self.step = start, count, step
        self.stop = start + count * step

    def _fixed(self) -> range:
        return range(fixed(self.start), fixed(self.stop), fixed(self.step))

    def __len__(self) -> int:
        return int(fixed(self.length))

    def __iter__(self) -> Iterator[int]:
        return iter(self._fixed())

    def __getitem__(self, where: Any) -> Any:
        return self._fixed()[where]

    def __eq__(self, other: Any) -> bool:
        return bool((self.start, self.length, self.step) == (other.start, length_of(other), other.step))

    __hash__ = None  # type: ignore[assignment]


def progression(start: int, count: int, step: int = 1) -> range:
    """`count` numbers from `start`."""
    if type(start) is type(count) is type(step) is int:
        return range(start, start + count * step, step)
    return _Progression(start, count, step)  # type: ignore[return-value]


def length_of(numbers: Any) -> int:
    """As `len`, for what `progression` returns."""
    return len(numbers) if type(numbers) is range else numbers.length
