"""The disk cache of machine code. Any fault in it only costs a compilation."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

_CHECKSUM_SIZE = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("EVENFLAME_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "evenflame")


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    try:
        # Without O_NONBLOCK, a pipe left in the folder would hang us.
        with open(os.open(cache_folder() / key, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            # This code will be run, so nobody else but root may have been able to write it.
            if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022:
                return None
            stored = file.read(status.st_size)
    except OSError:
        return None
    code = stored[_CHECKSUM_SIZE:]
    return code if stored[:_CHECKSUM_SIZE] == _checksum(key, code) else None


def share_with_all_users() -> None:
    """Let anyone read the cache. A container image is often built by root, and run by another user."""
    folder = cache_folder()
    for path in (folder, *folder.glob("[0-9a-f]" * 40)):
        with contextlib.suppress(OSError):
            path.chmod(path.stat().st_mode | (0o055 if path is folder else 0o044))


def write(key: str, code: bytes) -> None:
    folder = cache_folder()
    unfinished = folder / f"{key}.{os.urandom(6).hex()}.part"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(_checksum(key, code) + code)
            unfinished.replace(folder / key)
        finally:
            unfinished.unlink(missing_ok=True)
