"""A test mode in which a kernel that strays outside its buffer faults at once.

With `EVENFLAME_GUARD_PAGES=after`, every tensor, temporary and table ends at a page that cannot be touched, and with
`before` it starts at one. Fresh memory holds NaN. It is slow, and temporaries are not safe for several Python threads.
"""

from __future__ import annotations

import ctypes
import mmap
import os

from evenflame._codegen.buffers import ALIGNMENT, Region, Table, Temporary, round_up

SIDE = os.environ.get("EVENFLAME_GUARD_PAGES", "")
if SIDE not in ("", "before", "after"):
    raise RuntimeError(f"EVENFLAME_GUARD_PAGES={SIDE!r} must be 'before' or 'after'.")

_NO_ACCESS = 0


def allocate_guarded(size: int) -> tuple[object, int]:
    inside = round_up(size, mmap.PAGESIZE)
    mapping = mmap.mmap(-1, inside + 2 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + mmap.PAGESIZE
    ctypes.memset(start, 0xFF, inside)
    for guard in (start - mmap.PAGESIZE, start + inside):
        if _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), _NO_ACCESS):
            raise OSError("cannot make another guard page: too many buffers are alive.")
    return mapping, start if SIDE == "before" else start + inside - size


def guarded_regions(regions: list[Region]) -> dict[Region, tuple[object, int]]:
    """An owner and address of its own for each temporary and table."""
    placed: dict[Region, tuple[object, int]] = {}
    for region in regions:
        if isinstance(region, Temporary):
            placed[region] = allocate_guarded(round_up(region.size, ALIGNMENT))
        elif isinstance(region, Table):
            placed[region] = allocate_guarded(region.data.nbytes)
            ctypes.memmove(placed[region][1], region.data.ctypes.data, region.data.nbytes)
    return placed


_libc = ctypes.CDLL(None)
