"""Write files that are never left half-written."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any


def write_atomically(path: str | os.PathLike[str], pieces: Iterable[Any]) -> None:
    """Replace the file by these bytes-like pieces, or leave it as it was."""
    final = os.path.realpath(path)
    if not os.path.isdir(os.path.dirname(final)):
        raise FileNotFoundError(f"cannot write {os.fspath(path)}: its folder does not exist.")
    if os.path.exists(final) and not os.path.isfile(final):  # A device or a pipe must not be replaced.
        with open(final, "wb") as file:
            file.writelines(pieces)
        return
    partial = os.path.join(os.path.dirname(final), f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            file.writelines(pieces)
        os.replace(partial, final)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)
