"""The caching allocator: memory is reused, since faulting in fresh pages costs more than most kernels do."""

from __future__ import annotations

import contextlib
import itertools
import mmap

from evenflame._codegen import guard_pages
from evenflame._codegen.buffers import ALIGNMENT, round_up
from evenflame._codegen.builtin import builtins
from evenflame._codegen.free_lists import CHUNK_SIZE, SIZE_BITS, Word, free_lists, state
from evenflame._codegen.jit import keep_forever

SMALLEST_POOLED = 0 if guard_pages.SIDE else 1 << 15
_HUGE_PAGE = 1 << 21
_MOST_KEPT_IDLE = 1 << 30

_MAY_HAVE_IDLE_CHUNK = int(Word.MAY_HAVE_IDLE_CHUNK)

_numbers = itertools.count()


class _Chunk:
    """One mapping. It is longer than its range, so the ranges of two chunks never touch."""

    def __init__(self, size: int) -> None:
        self.mapping = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            self.mapping.madvise(mmap.MADV_HUGEPAGE)
        self.size, self.start = size, round_up(builtins().address_of(self.mapping), _HUGE_PAGE)
        self.rank = (next(_numbers) << SIZE_BITS) + size

    @property
    def most_ranges(self) -> int:
        return self.size // SMALLEST_POOLED + 1


_chunks: list[_Chunk] = keep_forever([])
"""A chunk is here for at least as long as it is in the free lists, so Ctrl-C can at worst lose one."""


def _unmap_idle(keep: int) -> None:
    lists = free_lists()
    for chunk in [chunk for chunk in _chunks.copy() if lists.is_idle(chunk.start, chunk.rank)]:
        keep -= chunk.size
        if keep < 0 and lists.remove(chunk.start, chunk.rank, chunk.most_ranges):
            _chunks.remove(chunk)


def _take(size: int) -> tuple[object, int]:
    if size > _MOST_KEPT_IDLE:  # It gets a mapping outside the pool, which ends as soon as its owner dies.
        _unmap_idle(keep=0)
        return (own := _Chunk(size)), own.start
    lists = free_lists()
    memory: tuple[object, int] | None
    while (memory := lists.take(size)) is None:
        # Idle chunks were too small for this, and keeping them would raise the peak.
        _unmap_idle(keep=0)
        _chunks.append(chunk := _Chunk(round_up(size, CHUNK_SIZE)))
        lists.add(chunk.start, chunk.rank, chunk.most_ranges)
    if state[_MAY_HAVE_IDLE_CHUNK] and len(_chunks) > 1:
        _unmap_idle(keep=_MOST_KEPT_IDLE)
        state[_MAY_HAVE_IDLE_CHUNK] = 0
    return memory


def allocate(size: int) -> tuple[object, int]:
    """Return an owner and the aligned address of `size` bytes, which last for as long as the owner does."""
    if size < SMALLEST_POOLED:
        memory = bytearray(size + ALIGNMENT)
        return memory, (builtins().address_of(memory) + ALIGNMENT - 1) & -ALIGNMENT
    try:
        if guard_pages.SIDE:
            return guard_pages.allocate_guarded(size)
        return _take((size + ALIGNMENT - 1) & -ALIGNMENT)
    except (OSError, OverflowError, ValueError):
        raise RuntimeError(f"not enough memory: cannot allocate {size:,} bytes ({size / 2**30:,.1f} GiB).") from None
