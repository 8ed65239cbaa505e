"""The safetensors format: the length of a JSON header, the header, and the tensors' bytes."""

from __future__ import annotations

import json
import math
from typing import Any

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame.serialization._errors import CheckpointError, damaged
from evenflame.serialization._rebuilding import Rebuilder, checked_window, whole_numbers
from evenflame.serialization._source import Source

_LONGEST_HEADER = 100_000_000
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
_NAMES = {f"{code}{bits}": f"{kind}{bits}" for code, kind in _KINDS.items() for bits in (8, 16, 32, 64)} | {
    "BOOL": "bool"
}


def read(source: Source, rebuilder: Rebuilder) -> dict[str, Tensor]:
    if (length := int.from_bytes(source.read(8), "little")) > _LONGEST_HEADER:
        raise damaged(f"its safetensors header claims {length} bytes, and the limit is {_LONGEST_HEADER}")
    header = json.loads(source.read(length, "the safetensors header"))
    header.pop("__metadata__", None)
    start, expected, tensors = source.file.tell(), 0, {}
    for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
        dtype, shape, (begin, end) = _described(name, header[name])
        size = math.prod(shape) * dtype.itemsize
        if (begin, end) != (expected, expected + size):
            raise damaged(f"tensor {name!r} should lie at bytes {expected} to {expected + size}, not {begin} to {end}")
        storage = rebuilder.relocated(source.storage_at(start + begin, size, dtype.itemsize, f"tensor {name!r}"), "cpu")
        tensors[name], expected = checked_window(storage, dtype, 0, [math.prod(shape)], [1]).view(shape).detach(), end
    if extra := source.end - start - expected:
        raise damaged(f"its last {extra} bytes belong to no tensor")
    return {name: tensors[name] for name in header}


def _described(name: str, entry: dict[str, Any]) -> tuple[dtypes.dtype, tuple[int, ...], tuple[int, ...]]:
    if (dtype := dtypes.BY_NAME.get(_NAMES.get(entry["dtype"], ""))) is None:
        raise CheckpointError(f"tensor {name!r} has the type {entry['dtype']}, which evenflame does not have.")
    return dtype, whole_numbers(entry["shape"]), whole_numbers(entry["data_offsets"])
