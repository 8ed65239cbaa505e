"""PyTorch's format since 1.6: a zip archive of one pickle and a record for each storage."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from typing import Any

from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.serialization._errors import CheckpointError, damaged
from evenflame.serialization._pickler import Storages
from evenflame.serialization._rebuilding import Rebuilder
from evenflame.serialization._source import Source, bytes_of, new_storage, read_into

MAGIC = b"PK\x03\x04"
_VERSION, _NEWEST_VERSION = 3, 10
_ALIGNMENT = 64
_HEADER = struct.Struct("<4s22xHH")
"""What precedes a record: the magic, and the lengths of its name and of its extra field."""
_ZIP64_FROM, _ZIP64_FIELD_SIZE = 1 << 30, 20
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 256 << 20


class _Counting(io.RawIOBase):
    """Hides the file's position and its ability to seek, so that the same bytes are written to any file."""

    def __init__(self, file: Any) -> None:
        self.file, self.count = file, 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest:
            written = self.file.write(rest)
            rest = rest[written if isinstance(self.file, io.RawIOBase) else len(rest) :]
        self.count += len(data)
        return len(data)

    def tell(self) -> int:
        return self.count


def write(file: Any, pickled: bytes, storages: Storages) -> None:
    records: dict[str, Any] = {"data.pkl": pickled, "byteorder": b"little"}
    records |= {f"data/{key}": bytes_of(storage) for storage, (key, _) in storages.items()}
    records["version"] = f"{_VERSION}\n".encode()
    with zipfile.ZipFile(counted := _Counting(file), "w") as archive:
        for name, data in records.items():
            entry, is_large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= _ZIP64_FROM
            # An extra field pads the header, so that mapped records are aligned.
            start = counted.tell() + _HEADER.size + len(entry.filename) + is_large * _ZIP64_FIELD_SIZE + 4
            entry.extra = struct.pack("<2sH", b"FB", -start % _ALIGNMENT) + bytes(-start % _ALIGNMENT)
            with archive.open(entry, "w", force_zip64=is_large) as record:
                record.write(data)
    if hasattr(file, "flush"):
        file.flush()


class _Archive:
    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.zip = zipfile.ZipFile(source.file)
        except zipfile.BadZipFile as error:
            cause = "its table of contents is missing" if "not a zip" in str(error) else error
            raise CheckpointError(f"the zip archive is truncated or damaged: {cause}.") from None
        self.entries = {entry.filename.partition("/")[2]: entry for entry in self.zip.infolist()}
        if "constants.pkl" in self.entries:
            raise CheckpointError("this is a TorchScript program, which evenflame cannot run. Save its state_dict().")
        if "data.pkl" not in self.entries:
            raise CheckpointError(
                f"this zip archive is no checkpoint: it lacks data.pkl, and has {self.zip.namelist()[:3]}."
            )
        claimed = sum(entry.file_size for entry in self.entries.values())
        if claimed > max(_ALWAYS_ALLOWED, _MOST_GROWTH * source.size):
            raise damaged(f"its records claim {claimed} bytes, over {_MOST_GROWTH} times its own {source.size}")

    def text(self, name: str, default: bytes) -> bytes:
        return bytes(bytes_of(self.record(name))).strip() if name in self.entries else default

    def record(self, name: str, size: int | None = None, itemsize: int = 1) -> UntypedStorage:
        if (entry := self.entries.get(name)) is None:
            raise damaged(f"record {name} is missing")
        if size not in (None, entry.file_size):
            raise damaged(f"record {name} has {entry.file_size} bytes, but its tensors say {size}")
        if entry.compress_type != zipfile.ZIP_STORED:
            with self.zip.open(entry) as compressed:
                read_into(compressed, storage := new_storage(entry.file_size), f"record {name}")
            return storage
        self.source.file.seek(entry.header_offset)
        magic, *lengths = _HEADER.unpack(self.source.read(_HEADER.size, f"the header of {name}"))
        if magic != MAGIC or entry.compress_size != entry.file_size:
            raise damaged(f"record {name} is not where, or as long as, the table of contents says")
        position = entry.header_offset + _HEADER.size + sum(lengths)
        storage = self.source.storage_at(position, entry.file_size, itemsize, f"record {name}")
        # PyTorch can be told to leave checksums at zero. Checking a mapped tensor would read all of it.
        is_checked = entry.CRC and not (self.source.maps and size is not None)
        if is_checked and zlib.crc32(bytes_of(storage)) != entry.CRC:
            raise damaged(f"record {name} does not match its checksum")
        return storage


def read(source: Source, rebuilder: Rebuilder) -> Any:
    archive = _Archive(source)
    if (version := int(archive.text("version", archive.text(".data/version", b"1")))) > _NEWEST_VERSION:
        raise CheckpointError(f"the file has format version {version}, and evenflame reads up to {_NEWEST_VERSION}.")
    if archive.text("byteorder", b"little") != b"little":
        raise CheckpointError("the file was written on a big-endian machine, which is not supported.")
    pickled = Source(io.BytesIO(bytes_of(archive.record("data.pkl"))))
    return rebuilder.unpickle(pickled, lambda key, size, itemsize: archive.record(f"data/{key}", size, itemsize))
