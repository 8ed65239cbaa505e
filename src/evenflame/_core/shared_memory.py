"""Memory that other processes can map: segments of anonymous files, which last as long as any process uses them."""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from typing import Any

import numpy as np

_ALIGNMENT = 64
_MOST_SEPARATE = 32
_POOL_BYTES = 64 << 20
"""Each segment holds file descriptors, which are few. So past `_MOST_SEPARATE`, allocations share ones this large."""

_segments: weakref.WeakValueDictionary[bytes, Segment] = weakref.WeakValueDictionary()


class Segment:
    """A mapped file without a name. `key` is the same in every process."""

    def __init__(self, key: bytes, descriptor: int) -> None:
        self.key, self.descriptor = key, descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False  # Queues still send while the process exits.
        self.bytes = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        self.storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """This process's storages in it, by their offsets."""
        _segments[key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _received, (self.key, DupFd(self.descriptor))


def _received(key: bytes, handle: Any) -> Segment:
    known = _segments.get(key)
    try:
        descriptor = handle.detach()
    except (OSError, EOFError) as error:
        if known is None:
            raise RuntimeError(
                "cannot receive a shared tensor, since the process that sent it has ended. "
                "Keep the sender alive until it arrives, or send a clone(), which travels by value."
            ) from error
        return known
    if known is None:
        return Segment(key, descriptor)
    os.close(descriptor)
    return known


def _new_segment(size: int) -> Segment:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("evenflame")  # Unlike /dev/shm, it is not limited to 64 MB in a container.
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return Segment(os.urandom(16), descriptor)


class _Pool(threading.local):
    """The segment that a thread is filling. Pages that it has not reached take no memory."""

    key, used, process = b"", 0, 0


_pool = _Pool()


def allocate_shared(size: int) -> tuple[Segment, int]:
    """A segment, and the offset in it of `size` bytes that nothing else uses."""
    size = max(size, 1)
    if len(_segments) < _MOST_SEPARATE or size > _POOL_BYTES:
        return _new_segment(size), 0
    # A forked child must not hand out the bytes that its parent will.
    segment = _segments.get(_pool.key) if _pool.process == os.getpid() else None
    if segment is None or _pool.used + size > _POOL_BYTES:
        segment = _new_segment(_POOL_BYTES)
        _pool.key, _pool.used, _pool.process = segment.key, 0, os.getpid()
    offset = _pool.used
    _pool.used += size + -size % _ALIGNMENT
    return segment, offset
