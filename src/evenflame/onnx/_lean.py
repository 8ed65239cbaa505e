"""Parse a model's file without its large weights, so that loading does not hold them all twice.

They become external data that lies in the model's own file, and so are read, and checked, one at a time.
"""

from __future__ import annotations

import os
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_WAY_TO_WEIGHTS = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_SMALLEST_LEFT = 1 << 16
_MOST_FIELDS = 1 << 18  # Python is slow at this, and a damaged file may seem to have a billion.


def lean_model(path: Path) -> ModelProto | None:
    """None if anything about the file is unusual: parsing all of it then says what, if it is a fault."""
    try:
        with path.open("rb") as file:
            scan = _Scan(file.fileno())
            model = ModelProto.FromString(scan.message(0, path.stat().st_size, 0))
        for position, (offset, length) in scan.left.items():
            tensor = model.graph.initializer[position]
            if tensor.HasField("raw_data") or tensor.external_data or tensor.data_location == TensorProto.EXTERNAL:
                return None
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (("location", path.name), ("offset", offset), ("length", length)):
                tensor.external_data.add(key=key, value=str(value))
    except (ValueError, DecodeError):
        return None
    return model


class _Scan:
    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.fields, self.initializers = descriptor, 0, 0
        self.left: dict[int, tuple[int, int]] = {}
        """By an initializer's position, the offset and length of its data."""

    def message(self, start: int, stop: int, depth: int) -> bytes:
        """The fields in this range of the file, less the weights."""
        pieces = []
        end = unchanged_from = start
        while (field_start := end) < stop:
            self.fields += 1
            tag, data_start, end = self._field_at(field_start)
            if end > stop or self.fields > _MOST_FIELDS:
                raise ValueError
            if tag != _WAY_TO_WEIGHTS[depth] << 3 | _SIZED:
                continue
            if not depth or end - data_start >= _SMALLEST_LEFT:
                pieces.append(self._read(unchanged_from, field_start))
                unchanged_from = end
                if depth < 2:
                    inner = self.message(data_start, end, depth + 1)
                    pieces += [_encoded(tag), _encoded(len(inner)), inner]
                else:
                    self.left[self.initializers] = data_start, end - data_start
            self.initializers += depth == 1
        return b"".join([*pieces, self._read(unchanged_from, stop)])

    def _field_at(self, start: int) -> tuple[int, int, int]:
        """Its tag, and where its data starts and ends."""
        head = os.pread(self.descriptor, 2 * _LONGEST_VARINT, start)
        tag, used = _varint(head, 0)
        if (kind := tag & 7) in _FIXED_SIZES:
            return tag, start + used, start + used + _FIXED_SIZES[kind]
        if kind not in (_VARINT, _SIZED):
            raise ValueError
        value, used = _varint(head, used)
        return tag, start + used, start + used + (value if kind == _SIZED else 0)

    def _read(self, start: int, stop: int) -> bytes:
        if len(data := os.pread(self.descriptor, stop - start, start)) != stop - start:
            raise ValueError
        return data


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for at, byte in enumerate(data[start : start + _LONGEST_VARINT]):
        number |= (byte & 127) << 7 * at
        if byte < 128:
            return number, start + at + 1
    raise ValueError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
