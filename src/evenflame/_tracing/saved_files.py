"""The files that a recorded program writes. It lists them as it goes, and `verify` reads them once it has ended."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import safetensors

from evenflame._codegen.cache import cache_folder


def _listing_of(trace: str | Path) -> Path:
    return Path(f"{trace}.files")


def list_written_files(trace: str) -> None:
    """Note each file that Python opens for writing, in this process and in those that it forks."""
    listing = os.open(_listing_of(trace), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(name: Any, appends: bool = False) -> None:
        if isinstance(name, int):
            return
        path = os.path.abspath(os.fsdecode(name))
        start = os.path.getsize(path) if appends and os.path.isfile(path) else 0
        os.write(listing, json.dumps([path, start]).encode() + b"\n")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            with contextlib.suppress(OSError):  # The program may have closed every descriptor, as daemons do.
                note(arguments[0], appends=bool(arguments[2] & os.O_APPEND))
        elif event == "os.rename":
            with contextlib.suppress(OSError):
                note(arguments[1])

    # This library writes from native code, which Python's audit does not see.
    def serialize_file(tensors: Any, filename: Any, *rest: Any, **options: Any) -> Any:
        note(filename)
        return natively(tensors, filename, *rest, **options)

    natively, safetensors.serialize_file = safetensors.serialize_file, serialize_file  # type: ignore[assignment]
    sys.addaudithook(audit)


def digests_of_written_files(trace: Path) -> dict[str, str]:
    """By path, for those that the program left behind. Of a file that it appended to, only the new part counts."""
    starts: dict[str, int] = {}
    for line in _listing_of(trace).read_bytes().splitlines():
        name, start = json.loads(line)
        starts[name] = min(start, starts.get(name, start))
    digests = {}
    for name, start in starts.items():
        path = Path(name)
        is_cache = "__pycache__" in path.parts or path.is_relative_to(cache_folder().absolute())
        if path.is_file() and not is_cache and path.parts[1] not in ("dev", "proc", "sys"):
            with path.open("rb") as file:
                file.seek(start)
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
