"""Writing a checkpoint, all or nothing."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from evenflame.serialization import _legacy, _zip
from evenflame.serialization._pickler import dump


def save(
    obj: Any,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write `obj` to a path or an open file, in PyTorch's format. A path is replaced all at once, or not at all.

    Args:
        obj: anything that pickles, usually a state dict.
        f: a path, or a binary file.

    Example:
        >>> ef.save({"weight": ef.ones(2), "epoch": 3}, "state.pt")
        >>> ef.load("state.pt")
        {'weight': tensor([1., 1.]), 'epoch': 3}
    """
    if not isinstance(f, (str, os.PathLike)) and not hasattr(f, "write"):
        raise AttributeError(f"save: expected a path or a file with a write method, but got {type(f).__name__}.")
    storages = dump(obj, pickled := io.BytesIO(), pickle_module, pickle_protocol, not _use_new_zipfile_serialization)
    write = _zip.write if _use_new_zipfile_serialization else _legacy.write
    with replacing(Path(f)) if isinstance(f, (str, os.PathLike)) else contextlib.nullcontext(f) as file:
        write(file, pickled.getvalue(), storages)
        if hasattr(file, "flush"):
            file.flush()  # Programs read the file by its name while it is still open.


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is safely on the disk."""
    if path.exists() and not path.is_file():  # A device or a pipe has no old contents to protect.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise RuntimeError(f"save: parent directory {path.parent} does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"save: {path} is read-only.")
    partial = path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
