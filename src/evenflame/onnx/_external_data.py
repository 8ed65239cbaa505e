"""Find and read the weights that a model keeps in other files, which must lie in its own folder."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import TensorProto


class Extent(NamedTuple):
    """Where a tensor's bytes lie."""

    file: Path
    offset: int
    length: int

    def read(self) -> bytes:
        with self.file.open("rb") as opened:
            opened.seek(self.offset)
            return opened.read(self.length)


def extent_of(proto: TensorProto, path: Path | None, size: int | None) -> Extent:
    """`path` is the model's file, and `size` the tensor's length in bytes, if its element type tells that."""
    entries = {entry.key: entry.value for entry in proto.external_data}
    file = _data_file(proto.name, entries.get("location", ""), path)
    available = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", available - offset if size is None else size))
    except ValueError as error:
        raise ValueError(f"the offset and length of the tensor {proto.name!r} must be numbers: {error}") from error
    if offset < 0 or length < 0 or offset + length > available:
        raise ValueError(
            f"the tensor {proto.name!r} is said to lie at bytes {offset} to {offset + length} of {file}, "
            f"which has {available}. Is the file truncated?"
        )
    return Extent(file, offset, length)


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
