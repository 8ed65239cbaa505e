"""Know cheaply that a constant's bytes are still what they were."""

from __future__ import annotations

from evenflame._core.storage import Storage


class _Count:
    value = 0


changes = _Count()
"""Grows whenever some `Contents` is over, so that while it stays the same, no constant anywhere has changed."""


class Contents:
    """Stands for a storage's bytes from one write to the next."""


class _Tripwire:
    """Lives among what is derived from a storage, which a write, an escape or the storage's end drops."""

    __slots__ = ("contents",)

    def __init__(self) -> None:
        self.contents = Contents()

    def __del__(self, count: _Count = changes) -> None:
        count.value += 1


def contents_of(storage: Storage) -> Contents:
    """Memory that has escaped has new contents each time that it is asked."""
    if storage.escaped:
        return Contents()
    if (derived := storage.derived) is None:
        derived = storage.derived = {}
    wire: _Tripwire = derived.get(_Tripwire) or derived.setdefault(_Tripwire, _Tripwire())
    return wire.contents
