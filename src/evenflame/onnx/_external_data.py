"""Find and read the weights that a model keeps in other files, which must lie in its own folder."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto

from evenflame._core.mapped_files import MappedFile
from evenflame._core.storage import Storage

_MOST_FILES_MAPPED = 16


class _DataFile(NamedTuple):
    path: Path
    size: int
    mapped: MappedFile | None


class Extent(NamedTuple):
    """Where a tensor's bytes lie."""

    file: _DataFile
    offset: int
    length: int

    def storage(self) -> Storage:
        if self.file.mapped and self.length:
            return self.file.mapped.storage(self.offset, self.offset + self.length)
        storage = Storage(self.length)
        with self.file.path.open("rb") as opened:
            opened.seek(self.offset)
            if opened.readinto(storage.as_bytes().data) != self.length:
                raise ValueError(f"{self.file.path} was truncated while it was being read.")
        return storage

    def read(self) -> bytes:
        return self.storage().as_bytes().tobytes()


class ModelFiles:
    """The files of the model at `path`, which is None if the model came from memory."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._files = path, dict[str, _DataFile]()

    def extent_of(self, proto: TensorProto, size: int | None) -> Extent:
        """`size` is the tensor's length in bytes, if its element type tells that."""
        entries = {entry.key: entry.value for entry in proto.external_data}
        if (location := entries.get("location", "")) not in self._files:
            self._files[location] = self._opened(_data_file(proto.name, location, self._path))
        file = self._files[location]
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", file.size - offset if size is None else size))
        except ValueError as error:
            raise ValueError(f"the offset and length of the tensor {proto.name!r} must be numbers: {error}") from error
        if offset < 0 or length < 0 or offset + length > file.size:
            raise ValueError(
                f"the tensor {proto.name!r} is said to lie at bytes {offset} to {offset + length} of {file.path}, "
                f"which has {file.size}. Is the file truncated?"
            )
        return Extent(file, offset, length)

    def _opened(self, path: Path) -> _DataFile:
        """Mapping a file saves time and memory, but a model must outlive its file being written anew.

        So only those are mapped that nobody rewrites: read-only files, and a hub's, which are named by their hashes.
        """
        assert self._path is not None
        status = path.stat()
        is_blob = any(map(path.is_relative_to, _blob_stores(self._path.parent.resolve())))
        is_writable = status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
        # Each mapping holds a descriptor, and a model may have a file for each weight.
        if (is_writable and not is_blob) or not status.st_size or len(self._files) >= _MOST_FILES_MAPPED:
            return _DataFile(path, status.st_size, None)
        with path.open("rb") as opened:
            return _DataFile(path, status.st_size, MappedFile(opened.fileno(), status.st_size))


def _data_file(name: str, location: object, path: Path | None) -> Path:
    if path is None:
        raise ValueError(f"the tensor {name!r} has external data, so the model must be loaded from its path.")
    if not isinstance(location, str) or not location or "\0" in location:
        raise ValueError(f"the tensor {name!r} has external data, but {location!r} is no file name.")
    file = (path.parent / location).resolve()
    if Path(location).is_absolute() or not _belongs_to_model(file, location, path):
        raise ValueError(f"the tensor {name!r} has its data at {location!r}, which leaves the model's folder.")
    if not file.is_file():
        raise FileNotFoundError(f"the tensor {name!r} has its external data in {file}, which is missing.")
    return file


def _belongs_to_model(file: Path, location: str, path: Path) -> bool:
    """`file` is where `location` leads, after all links."""
    folder = path.parent.resolve()
    if file.is_relative_to(folder):
        return True
    if ".." in Path(location).parts:
        return False
    # Where the model is itself a link, the folder that really holds it is its own too.
    return file.parent == path.resolve().parent or any(map(file.is_relative_to, _blob_stores(folder)))


def _blob_stores(folder: Path) -> Iterator[Path]:
    """Where the links of a Hugging Face snapshot may lead: to its repository's blobs, and to those that all share."""
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and repository.name.startswith(("models--", "datasets--", "spaces--")):
            yield repository / "blobs"
            yield repository.parent / "blobs"
