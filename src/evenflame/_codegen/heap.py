"""The caching allocator: memory is reused, since faulting in fresh pages costs more than most kernels do."""

from __future__ import annotations

import bisect
import collections
import contextlib
import mmap
import os
import threading
import weakref

import numpy as np

from evenflame._codegen import guard_pages
from evenflame._codegen.buffers import ALIGNMENT, round_up
from evenflame._codegen.builtin import builtins
from evenflame._codegen.jit import keep_forever

SMALLEST_POOLED = 0 if guard_pages.SIDE else 1 << 15
_CHUNK_SIZE = 1 << 26
_HUGE_PAGE = 1 << 21
_MOST_KEPT_IDLE = 1 << 30


class Space:
    """A range of addresses, and the (start, stop) ranges in it that are free, in order."""

    def __init__(self, start: int, size: int) -> None:
        self.size, self.whole = size, (start, start + size)
        self.free = [self.whole]
        self._by_size = [(size, start)]
        """The same ranges. One leaves here first and comes here last, so an interrupt can only hide it."""

    def take(self, size: int) -> int | None:
        # The best fit, from its low end. Pages that were never touched are in the largest range, and so stay so.
        if (position := bisect.bisect(self._by_size, (size,))) == len(self._by_size):
            return None
        length, start = self._by_size.pop(position)
        position = bisect.bisect(self.free, (start,))
        self.free[position : position + 1] = [(start + size, start + length)] if length > size else []
        if length > size:
            bisect.insort(self._by_size, (length - size, start + size))
        return start

    def give_back(self, start: int, stop: int) -> None:
        first = last = bisect.bisect(self.free, (start, stop))
        if first and self.free[first - 1][1] == start:
            first -= 1
            start = self._unlist(*self.free[first])[0]
        if last < len(self.free) and self.free[last][0] == stop:
            stop = self._unlist(*self.free[last])[1]
            last += 1
        self.free[first:last] = [(start, stop)]
        bisect.insort(self._by_size, (stop - start, start))

    def _unlist(self, start: int, stop: int) -> tuple[int, int]:
        position = bisect.bisect_left(self._by_size, entry := (stop - start, start))
        if self._by_size[position : position + 1] == [entry]:
            del self._by_size[position]
        return start, stop


class _Chunk(Space):
    """One mapping."""

    def __init__(self, size: int) -> None:
        self.mapping = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            self.mapping.madvise(mmap.MADV_HUGEPAGE)
        super().__init__(round_up(builtins().address_of(self.mapping), _HUGE_PAGE), size)


_Place = tuple[_Chunk, int, int]


def _own_mapping(size: int) -> tuple[object, int]:
    """Memory outside the pool, which is unmapped as soon as its owner dies."""
    chunk = _Chunk(size)
    return chunk, chunk.whole[0]


class _Heap:
    """Each change of state is one step, so Ctrl-C can at worst lose a block, and never hand one out twice."""

    def __init__(self) -> None:
        self._chunks: list[_Chunk] = []
        self._lock = threading.RLock()
        self._is_busy = False
        self._places: dict[int, tuple[_Place, weakref.ref[object]]] = {}
        """Where each block is, and a weak reference to its owner, by the id of that reference."""
        self._returned: collections.deque[weakref.ref[object]] = collections.deque()
        """The references whose owners have died. Their callback is `append`, which runs no Python code."""
        self._queue = self._returned.append
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def take(self, size: int) -> tuple[object, int]:
        # Of the small objects that can be referred to weakly, an array is outside the garbage collector. So its block
        # is returned only when it is really gone, and not while the finalizers of a cycle may still use it.
        owner = np.empty(0)
        with self._lock:
            if self._is_busy:  # A signal handler has interrupted this very method.
                return _own_mapping(size)
            try:
                self._is_busy = True
                if size > _MOST_KEPT_IDLE:
                    self._collect()
                    self._unmap_idle(keep=0)
                    return _own_mapping(size)
                place = self._latest(size) or self._lowest(size)
                reference: weakref.ref[object] = weakref.ref(owner, self._queue)
                self._places[id(reference)] = place, reference
            finally:
                self._is_busy = False
        return owner, place[1]

    def _latest(self, size: int) -> _Place | None:
        """The block that was returned last, if it fits exactly: the commonest case, and likeliest to be in cache."""
        if not self._returned:
            return None
        reference = self._returned.pop()
        entry = self._places.get(id(reference))
        if entry is not None and entry[0][2] - entry[0][1] == size:
            return self._places.pop(id(reference))[0]
        self._queue(reference)
        return None

    def _lowest(self, size: int) -> _Place:
        self._collect()
        while True:
            for chunk in self._chunks:
                if (address := chunk.take(size)) is not None:
                    return chunk, address, address + size
            # Idle chunks were too small for this, and keeping them would raise the peak.
            self._unmap_idle(keep=0)
            self._chunks.append(_Chunk(round_up(size, _CHUNK_SIZE)))

    def _collect(self) -> None:
        while self._returned:
            if (entry := self._places.pop(id(self._returned.popleft()), None)) is None:
                continue  # Its `take` was interrupted.
            chunk, start, stop = entry[0]
            chunk.give_back(start, stop)
            if len(self._chunks) > 1 and chunk.free[0] == chunk.whole:
                self._unmap_idle(keep=_MOST_KEPT_IDLE)

    def _unmap_idle(self, keep: int) -> None:
        for chunk in [chunk for chunk in self._chunks if chunk.free == [chunk.whole]]:
            keep -= chunk.size
            if keep < 0:
                self._chunks.remove(chunk)


_heap = keep_forever(_Heap())


def allocate(size: int) -> tuple[object, int]:
    """Return an owner and the aligned address of `size` bytes, which last for as long as the owner does."""
    if size < SMALLEST_POOLED:
        memory = bytearray(size + ALIGNMENT)
        return memory, (builtins().address_of(memory) + ALIGNMENT - 1) & -ALIGNMENT
    try:
        if guard_pages.SIDE:
            return guard_pages.allocate_guarded(size)
        return _heap.take(round_up(size, ALIGNMENT))
    except (OSError, OverflowError, ValueError):
        raise RuntimeError(f"not enough memory: cannot allocate {size:,} bytes ({size / 2**30:,.1f} GiB).") from None
