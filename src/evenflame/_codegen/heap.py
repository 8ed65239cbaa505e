"""The caching allocator: memory is reused, since faulting in fresh pages costs more than most kernels do."""

from __future__ import annotations

import bisect
import collections
import contextlib
import mmap
import os
import threading

from evenflame._codegen import guard_pages
from evenflame._codegen.buffers import ALIGNMENT, round_up
from evenflame._codegen.builtin import builtins

SMALLEST_POOLED = 0 if guard_pages.SIDE else 1 << 15
_CHUNK_SIZE = 1 << 26
_HUGE_PAGE = 1 << 21
_MOST_KEPT_IDLE = 1 << 30


class Space:
    """A range of addresses, and the (start, stop) ranges in it that are free, in order."""

    def __init__(self, start: int, size: int) -> None:
        self.size, self.whole = size, (start, start + size)
        self.free = [self.whole]

    def take(self, size: int) -> int | None:
        # The lowest address that fits, so that pages which were never touched stay so.
        for position, (start, stop) in enumerate(self.free):
            if stop - start >= size:
                self.free[position : position + 1] = [(start + size, stop)] if stop - start > size else []
                return start
        return None

    def give_back(self, start: int, stop: int) -> None:
        first = last = bisect.bisect(self.free, (start, stop))
        if first and self.free[first - 1][1] == start:
            first -= 1
            start = self.free[first][0]
        if last < len(self.free) and self.free[last][0] == stop:
            stop = self.free[last][1]
            last += 1
        self.free[first:last] = [(start, stop)]


class _Chunk(Space):
    """One mapping."""

    def __init__(self, size: int) -> None:
        self.mapping = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            self.mapping.madvise(mmap.MADV_HUGEPAGE)
        super().__init__(round_up(builtins().address_of(self.mapping), _HUGE_PAGE), size)


class _Heap:
    def __init__(self) -> None:
        self.chunks: list[_Chunk] = []
        self.lock = threading.Lock()
        # A block can die anywhere, even inside `take`, so it only queues itself.
        self.returned: collections.deque[tuple[_Chunk, int, int]] = collections.deque()
        os.register_at_fork(
            before=self.lock.acquire, after_in_parent=self.lock.release, after_in_child=self.lock.release
        )

    def take(self, size: int) -> tuple[_Chunk, int]:
        with self.lock:
            if self.returned and (last := self.returned[-1])[2] - last[1] == size:
                # The commonest case, and the block that is likeliest to be in cache.
                self.returned.remove(last)
                return last[0], last[1]
            self._collect()
            while True:
                for chunk in self.chunks:
                    if (address := chunk.take(size)) is not None:
                        return chunk, address
                # Idle chunks were too small for this, and keeping them would raise the peak.
                self._unmap_idle(keep=0)
                self.chunks.append(_Chunk(round_up(size, _CHUNK_SIZE)))

    def tidy(self) -> None:
        if not self.lock.locked():
            with self.lock:
                self._collect()

    def _collect(self) -> None:
        while self.returned:
            chunk, start, stop = self.returned.popleft()
            chunk.give_back(start, stop)
            if len(self.chunks) > 1 or chunk.size > _MOST_KEPT_IDLE:
                self._unmap_idle(keep=_MOST_KEPT_IDLE)

    def _unmap_idle(self, keep: int) -> None:
        for chunk in [chunk for chunk in self.chunks if chunk.free == [chunk.whole]]:
            keep -= chunk.size
            if keep < 0:
                self.chunks.remove(chunk)


_heap = _Heap()


class _Block:
    __slots__ = ("heap", "place")

    def __init__(self, place: tuple[_Chunk, int, int]) -> None:
        self.heap, self.place = _heap, place

    def __del__(self) -> None:
        self.heap.returned.append(self.place)
        if self.place[0].size > _CHUNK_SIZE:
            self.heap.tidy()


def allocate(size: int) -> tuple[object, int]:
    """Return an owner and the aligned address of `size` bytes, which last for as long as the owner does."""
    if size < SMALLEST_POOLED:
        memory = bytearray(size + ALIGNMENT)
        return memory, (builtins().address_of(memory) + ALIGNMENT - 1) & -ALIGNMENT
    rounded = round_up(size, ALIGNMENT)
    try:
        if guard_pages.SIDE:
            return guard_pages.allocate_guarded(size)
        chunk, address = _heap.take(rounded)
    except (OSError, OverflowError, ValueError):
        raise RuntimeError(f"not enough memory: cannot allocate {size:,} bytes ({size / 2**30:,.1f} GiB).") from None
    return _Block((chunk, address, address + rounded)), address
