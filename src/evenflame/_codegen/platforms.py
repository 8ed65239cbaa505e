"""What evenflame needs of the operating system, and the limits that the system sets."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
"""By controller. Version 2 of cgroups has one hierarchy, which has no name."""

_libc = ctypes.CDLL(None, use_errno=True)


def executable_copy(code: bytes | bytearray) -> tuple[object, int]:
    """Return an owner and the address of new pages that hold `code`, and can be run but not written."""
    pages = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE)
    pages.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    if _libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(len(code)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise RuntimeError(
            "evenflame generates machine code as it runs, but this system does not let memory become executable "
            f"({os.strerror(ctypes.get_errno())}). Turn off systemd's MemoryDenyWriteExecute or allow SELinux's "
            "execmem for this program, or deploy a bundle, which is compiled ahead of time."
        )
    return pages, address


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The fewest cores that this process's cgroup, or any that contains it, is allowed."""
    return min(_quotas(root), default=None)


def _quotas(root: Path) -> Iterator[int]:
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, group in memberships:
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            # A container often sees its own cgroup at the top, and none of the folders that its path names.
            for folder in (own, *own.parents):
                files = (root / "sys/fs/cgroup" / controller / folder / name for name in _QUOTA_FILES[controller])
                try:
                    quota, period = map(int, " ".join(file.read_text() for file in files).split())
                except (OSError, ValueError):  # No limit is written "max".
                    continue
                if quota > 0:
                    yield math.ceil(quota / period)
