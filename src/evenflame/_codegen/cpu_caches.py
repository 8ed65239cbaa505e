"""The sizes of this CPU's data caches. They may decide how work is blocked, and never what is computed."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path

LINE_BYTES = 64
_USUAL_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


@functools.cache
def cache_bytes(level: int) -> int:
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with contextlib.suppress(OSError, ValueError):
            found, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) << 10 or _USUAL_BYTES[level]
    return _USUAL_BYTES[level]
