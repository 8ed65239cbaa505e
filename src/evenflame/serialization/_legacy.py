"""PyTorch's older format: five pickles, and then each storage after its number of elements."""

from __future__ import annotations

import pickle
from typing import Any

from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.serialization._errors import CheckpointError, damaged
from evenflame.serialization._pickler import Storages
from evenflame.serialization._rebuilding import Rebuilder
from evenflame.serialization._restricted import RestrictedUnpickler
from evenflame.serialization._source import Source, bytes_of, new_storage

_MAGIC_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
MARKS = _MAGIC_NUMBER.to_bytes(10, "little"), str(_MAGIC_NUMBER).encode()
"""One of these is near the start, depending on the pickle protocol."""


def write(file: Any, pickled: bytes, storages: Storages) -> None:
    machine = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
    file.write(b"".join(pickle.dumps(x, 2) for x in (_MAGIC_NUMBER, _VERSION, machine)))
    file.write(pickled + pickle.dumps([key for key, _ in storages.values()], 2))
    for storage, (_, dtype) in storages.items():
        file.write((storage.nbytes() // dtype.itemsize).to_bytes(8, "little"))
        file.write(bytes_of(storage))


def read(source: Source, rebuilder: Rebuilder) -> Any:
    if source.maps:
        raise CheckpointError(
            "mmap=True needs the zip format, but this file has the older one. Load and save it again."
        )
    _, version, _ = (RestrictedUnpickler(source).load() for _ in range(3))
    if version != _VERSION:
        raise CheckpointError(f"the file has format version {version!r}, and evenflame reads {_VERSION}.")
    itemsizes, promised = {}, 0

    def reserve(key: str, size: int, itemsize: int) -> UntypedStorage:
        nonlocal promised
        itemsizes[key], promised = itemsize, promised + size
        source.require(promised, "the data of its tensors")
        return new_storage(size)

    result = rebuilder.unpickle(source, reserve)
    keys = RestrictedUnpickler(source).load()
    if not isinstance(keys, list) or sorted(keys) != sorted(itemsizes):
        raise damaged("its list of storages is not the one that its tensors use")
    for key in keys:
        storage, what = rebuilder.storages[key], f"storage {key}"
        if (size := int.from_bytes(source.read(8, what), "little") * itemsizes[key]) != storage.nbytes():
            raise damaged(f"{what} has {size} bytes, but its tensors say {storage.nbytes()}")
        source.fill(new_storage(size) if storage.device.type == "meta" else storage, what)
    return result
