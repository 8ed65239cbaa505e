"""Read IDX files, the format of MNIST, gzipped or not."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

MOST_BYTES = 1 << 32
_MOST_DIMENSIONS = 8
_PIECE = 1 << 22
_GZIP_MAGIC = b"\x1f\x8b"
_ELEMENTS = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        # By content, since browsers unpack a download and keep its name.
        zipped = file.peek(2)[:2] == _GZIP_MAGIC
        try:
            return _read_array(gzip.GzipFile(fileobj=file) if zipped else file)
        except EOFError:
            raise ValueError(f"{path} is truncated: its gzip stream ends early.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}.") from None
        except ValueError as error:
            raise ValueError(f"{path} {error}") from None


def _read_array(file: BufferedIOBase) -> np.ndarray:
    zeros, code, ndim = struct.unpack(">HBB", start := _read_exactly(file, 4, "header"))
    if zeros or code not in _ELEMENTS or not 0 < ndim <= _MOST_DIMENSIONS:
        raise ValueError(f"is not an IDX file: it starts with {bytes(start)!r}.")
    shape, element = struct.unpack(f">{ndim}I", _read_exactly(file, 4 * ndim, "header")), np.dtype(_ELEMENTS[code])
    if math.prod(size or 1 for size in shape) * element.itemsize > MOST_BYTES:
        raise ValueError(f"declares shape {list(shape)}, which is over the limit of {MOST_BYTES >> 30} GiB.")
    data = _read_exactly(file, math.prod(shape) * element.itemsize, f"array of shape {list(shape)}")
    if file.read(1):
        raise ValueError(f"holds more than the array of shape {list(shape)} that it declares.")
    return np.frombuffer(data, element).astype(element.newbyteorder("="), copy=False).reshape(shape)


def _read_exactly(file: BufferedIOBase, size: int, what: str) -> bytearray:
    """In pieces, so that a size which lies costs no memory."""
    data = bytearray()
    while len(data) < size:
        if not (piece := file.read(min(size - len(data), _PIECE))):
            raise ValueError(f"is truncated: its {what} needs {size:,} bytes, but {len(data):,} are there.")
        data += piece
    return data
