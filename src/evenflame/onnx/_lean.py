"""Parse a model's file without its large weights, so that loading does not hold them all twice.

They become external data that lies in the model's own file, and so are read, and checked, one at a time.
"""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_WAY_TO_WEIGHTS = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_SMALLEST_LEFT = 1 << 16
_MOST_FIELDS = 1 << 18  # Python is slow at this, and a damaged file may seem to have a billion.


def lean_model(path: Path) -> ModelProto | None:
    """None if anything about the file is unusual: parsing all of it then says what, if it is a fault."""
    try:
        with path.open("rb") as file:
            scan = _Scan(file)
            model = ModelProto.FromString(scan.message(path.stat().st_size, 0))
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
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.fields, self.initializers = file, 0, 0
        self.left: dict[int, tuple[int, int]] = {}
        """By an initializer's position, the offset and length of its data."""

    def message(self, stop: int, depth: int) -> bytes:
        """The fields from here to `stop`, less the weights."""
        pieces = []
        while self.file.tell() < stop:
            self.fields += 1
            number, kind = divmod(tag := self._varint(), 8)
            value = self._varint() if kind in (_VARINT, _SIZED) else None
            size = 0 if kind == _VARINT else _FIXED_SIZES.get(kind, value)
            if size is None or (end := self.file.tell() + size) > stop or self.fields > _MOST_FIELDS:
                raise ValueError
            is_on_the_way = kind == _SIZED and number == _WAY_TO_WEIGHTS[depth]
            if not is_on_the_way or (depth and size < _SMALLEST_LEFT):
                pieces += [_encoded(tag), b"" if value is None else _encoded(value), self.file.read(size)]
            elif depth < 2:
                inner = self.message(end, depth + 1)
                pieces += [_encoded(tag), _encoded(len(inner)), inner]
            else:
                self.left[self.initializers] = end - size, size
                self.file.seek(end)
            self.initializers += is_on_the_way and depth == 1
        return b"".join(pieces)

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            (byte,) = self.file.read(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
