"""Memory that a process shares with those that it forks."""

from __future__ import annotations

import mmap

import numpy as np

from evenflame._core.operators import method
from evenflame._core.tensor import Tensor


class _SharedPages(mmap.mmap):
    displaced: object
    """The memory that the storage had, if others may still hold its address."""


@method
def is_shared(self: Tensor) -> bool:
    """Return whether `share_memory_` has been called on this tensor's storage."""
    return isinstance(self._storage.owner, _SharedPages)


@method
def share_memory_(self: Tensor) -> Tensor:
    """Move this tensor and its views to memory that processes forked from now on can also write."""
    if not is_shared(self):
        storage, values = self._storage, self.untyped_storage()._as_tensor()._array()
        pages = _SharedPages(-1, max(storage.size, 1))
        pages.displaced = storage.owner if storage.escaped else None
        (shared := np.frombuffer(pages, np.uint8))[: storage.size] = values
        storage.owner, storage.address = pages, shared.ctypes.data
        storage.escape()
    return self
