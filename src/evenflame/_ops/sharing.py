"""Tensors that several processes can write. `multiprocessing` sends their memory itself, and not its values."""

from __future__ import annotations

import copyreg
import functools
from typing import Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.operators import method
from evenflame._core.shared_memory import Segment, allocate_shared
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import tensor_type
from evenflame._ops.untyped_storage import UntypedStorage


class _SharedBytes(NamedTuple):
    """What owns a shared storage's memory."""

    segment: Segment
    offset: int
    displaced: object = None
    """The memory that the storage had before, if others may still hold its address."""

    @property
    def address(self) -> int:
        return self.segment.bytes.ctypes.data + self.offset


@method
def is_shared(self: Tensor) -> bool:
    """Return whether this tensor's storage is in shared memory."""
    return isinstance(self._storage.owner, _SharedBytes)


@method
def share_memory_(self: Tensor) -> Tensor:
    """Move this tensor and its views to memory that other processes can write.

    A child that is forked later shares it, and so does any process that is given the tensor by `multiprocessing`:
    as an argument, or through a queue, pipe or pool.
    """
    if not is_shared(self):
        storage, values = self._storage, self.untyped_storage()._as_tensor()._array()
        segment, offset = allocate_shared(storage.size)
        segment.bytes[offset : offset + storage.size] = values
        owner = _SharedBytes(segment, offset, storage.owner if storage.escaped else None)
        storage.owner, storage.address = owner, owner.address
        storage.escape()
        segment.storages[offset] = storage
        _teach_multiprocessing()
    return self


def _reduce_storage(face: UntypedStorage) -> Any:
    owner = face._storage.owner
    if isinstance(owner, _SharedBytes):
        return _received_storage, (owner.segment, owner.offset, face.nbytes())
    return copyreg.dispatch_table.get(UntypedStorage, UntypedStorage.__reduce__)(face)


def _received_storage(segment: Segment, offset: int, size: int) -> UntypedStorage:
    if (storage := segment.storages.get(offset)) is None:
        owner = _SharedBytes(segment, offset)
        storage = segment.storages[offset] = Storage.borrowed(owner, owner.address, size)
    _teach_multiprocessing()
    return make_tensor(storage, 0, tensor_type(dtypes.uint8, [size])).untyped_storage()


@functools.cache
def _teach_multiprocessing() -> None:
    """Left until some memory is shared, since importing `multiprocessing` takes time."""
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(UntypedStorage, _reduce_storage)
