"""Storages that lie in a privately mapped file, as weights from safetensors and `load(mmap=True)` do.

Nothing outside evenflame holds their addresses, so they are as trustworthy as memory that we allocated: they can be
constants of a compiled graph, and what is packed from them can be kept.
"""

from __future__ import annotations

import bisect
import mmap
import weakref
from typing import NamedTuple

import numpy as np

from evenflame._core.storage import Storage

_UNWRITTEN = "unwritten since it was mapped"
"""A key in `Storage.derived`, which every write and escape empties."""


class _Part(NamedTuple):
    start: int
    stop: int
    storage: weakref.ref[Storage]


class MappedFile:
    """A copy-on-write mapping of a file's first `size` bytes. Writes to it do not reach the file."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.size = size
        self.mapping = mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY)
        self.address: int = np.frombuffer(self.mapping, np.uint8).ctypes.data
        self._parts: list[_Part] = []
        """The ranges that were handed out, in order. They are disjoint."""
        self._has_aliases = False

    def storage(self, start: int, stop: int) -> Storage:
        """The storage for a range of bytes. Asking again gives the same one, so that it sees every write."""
        if self._has_aliases or start == stop:
            return Storage.borrowed(self, self.address + start, stop - start)
        at = bisect.bisect_right(self._parts, start, key=lambda part: part.stop)
        earlier = self._parts[at] if at < len(self._parts) and self._parts[at].start < stop else None
        if earlier is not None and (earlier.start, earlier.stop) != (start, stop):
            self._allow_aliases()
            return self.storage(start, stop)
        if earlier is not None and (known := earlier.storage()) is not None and known.owner is self:
            return known
        storage = Storage(stop - start, (self, self.address + start))
        if earlier is None:
            storage.derived = {_UNWRITTEN: True}
            self._parts.insert(at, _Part(start, stop, weakref.ref(storage)))
        else:
            # An array that was made from the earlier storage may have outlived it.
            self._parts[at] = _Part(start, stop, weakref.ref(storage))
            storage.escape()
        return storage

    def _allow_aliases(self) -> None:
        """Two storages overlap from now on, so a write through one changes the other unseen."""
        self._has_aliases = True
        for part in self._parts:
            if (storage := part.storage()) is not None:
                storage.escape()


def release_pages(storage: Storage) -> None:
    """Give a storage's memory back to the system, if it can be read from its file again when it is next needed.

    This is for weights that have been packed, so that they are resident once and not twice.
    """
    if _UNWRITTEN not in (storage.derived or ()) or not isinstance(file := storage.owner, MappedFile):
        return
    start = storage.address - file.address
    # A page at either end may be shared with a neighbour that has been written.
    first = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE
    last = (start + storage.size) // mmap.PAGESIZE * mmap.PAGESIZE
    if first < last:
        file.mapping.madvise(mmap.MADV_DONTNEED, first, last - first)
