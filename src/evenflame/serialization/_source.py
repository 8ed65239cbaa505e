"""A file being loaded. Nothing is allocated for bytes that it does not have."""

from __future__ import annotations

import os
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame._core.mapped_files import MappedFile
from evenflame._ops.untyped_storage import UntypedStorage, face_of
from evenflame.serialization._errors import CheckpointError

_LONGEST_LINE = 1 << 16


def new_storage(size: int) -> UntypedStorage:
    return UntypedStorage(size, device="cpu")


def bytes_of(storage: UntypedStorage) -> memoryview:
    return storage._as_tensor()._array().data


class Source:
    """A seekable binary file, from its present position on."""

    def __init__(self, file: Any, maps: bool = False) -> None:
        self.file, self.maps, self.start = file, maps, file.tell()
        file.seek(0, os.SEEK_END)
        self.end = file.tell()
        file.seek(self.start)

    @property
    def size(self) -> int:
        return self.end - self.start

    def require(self, size: int, what: str) -> None:
        if not 0 <= size <= (left := self.end - self.file.tell()):
            raise CheckpointError(
                f"the file is truncated or damaged: {what} needs {size} bytes, but {max(left, 0)} are left."
            )

    def read(self, size: int, what: str = "the pickle") -> bytes:
        self.require(size, what)
        return self.file.read(size)

    def readline(self) -> bytes:
        if not (line := self.file.readline(_LONGEST_LINE)).endswith(b"\n"):
            raise CheckpointError("the file is truncated or damaged: a line of the pickle does not end.")
        return line

    def fill(self, storage: UntypedStorage, what: str) -> UntypedStorage:
        self.require(storage.nbytes(), what)
        read_into(self.file, storage, what)
        return storage

    def storage_at(self, position: int, size: int, itemsize: int, what: str) -> UntypedStorage:
        self.file.seek(position)
        self.require(size, what)
        if self.maps and size and position % itemsize == 0:
            return face_of(self._mapping.storage(position, position + size))
        return self.fill(new_storage(size), what)

    @cached_property
    def _mapping(self) -> MappedFile:
        return MappedFile(self.file.fileno(), self.end)


def read_into(file: Any, storage: UntypedStorage, what: str) -> None:
    rest = bytes_of(storage)
    while rest:
        if not (count := file.readinto(rest)):
            raise CheckpointError(f"the file is truncated: it ends inside {what}.")
        rest = rest[count:]
