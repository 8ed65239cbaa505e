"""Telling what kind of file a checkpoint is, and reading it."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Callable
from typing import IO, Any

from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.serialization import _legacy, _safetensors, _zip
from evenflame.serialization._errors import CheckpointError, damaged
from evenflame.serialization._rebuilding import Rebuilder
from evenflame.serialization._source import Source

_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer, in place of the weights. Fetch them with `git lfs pull`",
    b"<": "an HTML or XML page, perhaps from a download that failed",
    b"{": "JSON text, perhaps from a download that failed",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x93NUMPY": "a NumPy array. Use numpy.load",
    b"\x89HDF": "in HDF5 format",
    b"GGUF": "in GGUF format",
    b"\x80": "a plain pickle, and was not written by save. Use pickle.load, if you trust it",
}


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a checkpoint of evenflame's or PyTorch's, or a safetensors file.

    Unless `weights_only` is False, no code from the file runs. `map_location` brings tensors from other devices.
    With `mmap`, tensors are read when first used, and writes to them do not reach the file.

    Args:
        f: a path, or a binary file.
        map_location: "cpu" for a file that was saved on a GPU.
        weights_only: False lets the file build any object, so pass it only for a file that you trust.

    Example:
        >>> model = nn.Linear(2, 2)
        >>> ef.save(model.state_dict(), "model.pt")
        >>> model.load_state_dict(ef.load("model.pt"))
        <All keys matched successfully>
    """
    is_restricted = _is_restricted(weights_only, pickle_module)
    rebuilder = Rebuilder(
        map_location, None if is_restricted else pickle_module or pickle, {"encoding": "utf-8"} | pickle_load_args
    )
    label = os.fspath(f) if isinstance(f, (str, os.PathLike)) else getattr(f, "name", "a stream")
    with _opened(f, bool(mmap)) as file:
        source = Source(file, bool(mmap))
        if not source.size:
            raise EOFError(f"cannot load {label}: the file is empty.")
        try:
            return _reader_for(source)(source, rebuilder)
        except CheckpointError as error:
            raise CheckpointError(f"cannot load {label}: {error}") from None
        except Exception as error:
            # The program's own classes may raise what they like. In plain data, every failure is the file's.
            if not is_restricted:
                raise
            raise CheckpointError(f"cannot load {label}: {damaged(repr(error)[:200])}") from error


def default_restore_location(storage: UntypedStorage, location: str) -> UntypedStorage:
    """Return a loaded storage on the device that `location` names, for use in a `map_location` function."""
    return Rebuilder(None, None, {}).relocated(storage, location)


def _is_restricted(weights_only: bool | None, pickle_module: Any) -> bool:
    def is_set(variable: str) -> bool:
        return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")

    if weights_only or is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        if pickle_module is not None:
            raise RuntimeError("load: a pickle_module can run code, so it cannot go with weights_only=True.")
        return True
    return weights_only is None and pickle_module is None and not is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")


def _opened(f: Any, maps: bool) -> contextlib.AbstractContextManager[Any]:
    if isinstance(f, (str, os.PathLike)):
        return open(f, "rb")
    if maps:
        raise ValueError("load: mmap=True needs a path, and not an open file.")
    if isinstance(f, io.TextIOBase) or not hasattr(f, "read"):
        raise AttributeError(f"load: expected a path or a binary file, but got {type(f).__name__}.")
    is_direct = hasattr(f, "readinto") and hasattr(f, "seekable") and f.seekable()
    return contextlib.nullcontext(f if is_direct else io.BytesIO(f.read()))


def _reader_for(source: Source) -> Callable[[Source, Rebuilder], Any]:
    head = source.file.read(512)
    source.file.seek(source.start)
    if head[5:9] == b"\0\0\0{":
        return _safetensors.read
    if head.startswith(_zip.MAGIC):
        return _zip.read
    if any(mark in head[:40] for mark in _legacy.MARKS):
        return _legacy.read
    if head[257:262] == b"ustar":
        raise CheckpointError("it is a tar archive, as PyTorch wrote before 2017. Save it again with PyTorch.")
    for start, description in _IMPOSTORS.items():
        if head.lstrip().startswith(start):
            raise CheckpointError(f"it is {description}.")
    raise CheckpointError(f"it is neither a checkpoint nor safetensors: its {source.size} bytes start {head[:16]!r}.")
