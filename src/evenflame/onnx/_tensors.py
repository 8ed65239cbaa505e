"""ONNX's element types and stored tensors, checked before any memory is given to them."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, ValueInfoProto, numpy_helper

import evenflame as ef
from evenflame._core.dtypes import dtype as DType
from evenflame._core.tensor import Tensor
from evenflame.onnx._graph import ValueInfo
from evenflame.onnx._known import MOST_KNOWN_ELEMENTS, frozen, known

DTYPES: dict[int, DType] = {
    TensorProto.BOOL: ef.bool,
    TensorProto.UINT8: ef.uint8,
    TensorProto.UINT16: ef.uint16,
    TensorProto.UINT32: ef.uint32,
    TensorProto.UINT64: ef.uint64,
    TensorProto.INT8: ef.int8,
    TensorProto.INT16: ef.int16,
    TensorProto.INT32: ef.int32,
    TensorProto.INT64: ef.int64,
    TensorProto.FLOAT16: ef.float16,
    TensorProto.BFLOAT16: ef.bfloat16,
    TensorProto.FLOAT: ef.float32,
    TensorProto.DOUBLE: ef.float64,
}


class _Codes(dict[ef.dtype, int]):
    def __missing__(self, dtype: ef.dtype) -> int:
        raise NotImplementedError(f"{dtype} cannot be written to ONNX")


CODES = _Codes({dtype: code for code, dtype in DTYPES.items()})

_MOST_DIMENSIONS = 32
_MOST_SPARSE_ELEMENTS = 1 << 28


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"type {code}"


def constant(array: np.ndarray) -> Tensor:
    """A copy that nobody else can write to, so that its packed forms can be kept."""
    return known(array) if array.size <= MOST_KNOWN_ELEMENTS else frozen(ef.tensor(array))


def as_proto(x: Tensor, name: str) -> TensorProto:
    data = x.detach().contiguous()._array().tobytes()
    return TensorProto(name=name, dims=x.shape, data_type=CODES[x.dtype], raw_data=data)


def read_value_info(proto: ValueInfoProto) -> ValueInfo:
    declared = proto.type.tensor_type
    shape = tuple(map(_read_size, declared.shape.dim)) if declared.HasField("shape") else None
    return ValueInfo(proto.name, DTYPES.get(declared.elem_type), shape)


def _read_size(dim: Any) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None


def read_tensor(proto: TensorProto, path: Path | None) -> Tensor | TensorProto:
    """`path` is the model's file. An element type that we lack stays a TensorProto, with its data inside."""
    if proto.data_type in DTYPES:
        return constant(_read_array(proto, path))
    kept = TensorProto()
    kept.CopyFrom(proto)
    if proto.data_location == TensorProto.EXTERNAL:
        kept.raw_data, kept.data_location = _external_bytes(proto, path, None), TensorProto.DEFAULT
        del kept.external_data[:]
    return kept


def read_sparse_tensor(proto: SparseTensorProto, path: Path | None) -> Tensor:
    name, shape = proto.values.name, tuple(proto.dims)
    if proto.values.data_type not in DTYPES or proto.indices.data_type != TensorProto.INT64:
        raise ValueError(f"the sparse tensor {name!r} needs numbers for values and int64 for indices.")
    if (count := _element_count(name, shape)) > _MOST_SPARSE_ELEMENTS:
        raise ValueError(f"the sparse tensor {name!r} has {count} elements, over the limit of {_MOST_SPARSE_ELEMENTS}.")
    values, indices = _read_array(proto.values, path), _read_array(proto.indices, path)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.flat[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
    except (IndexError, ValueError) as error:
        raise ValueError(f"the sparse tensor {name!r} has indices that do not fit shape {list(shape)}.") from error
    return constant(dense)


def _element_count(name: str, shape: tuple[int, ...]) -> int:
    if len(shape) > _MOST_DIMENSIONS or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 56:
        raise ValueError(f"the tensor {name!r} has the impossible shape {list(shape[: _MOST_DIMENSIONS + 1])}.")
    return math.prod(shape)


def _read_array(proto: TensorProto, path: Path | None) -> np.ndarray:
    dtype, shape = DTYPES[proto.data_type], tuple(proto.dims)
    size = _element_count(proto.name, shape) * dtype.itemsize
    if proto.data_location == TensorProto.EXTERNAL:
        data = _external_bytes(proto, path, size)
    elif proto.HasField("raw_data"):
        data = proto.raw_data
    else:
        try:
            return numpy_helper.to_array(proto)
        except ValueError as error:
            raise ValueError(f"the tensor {proto.name!r} does not hold {list(shape)} values: {error}") from error
    if len(data) != size:
        raise ValueError(f"the tensor {proto.name!r} of shape {list(shape)} needs {size} bytes, but has {len(data)}.")
    if dtype is ef.bool:
        return np.frombuffer(data, np.uint8).reshape(shape) != 0
    return np.frombuffer(data, dtype._numpy).reshape(shape)


def _external_bytes(proto: TensorProto, path: Path | None, size: int | None) -> bytes:
    entries = {entry.key: entry.value for entry in proto.external_data}
    file = _external_file(proto.name, entries.get("location", ""), path)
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
    with file.open("rb") as opened:
        opened.seek(offset)
        return opened.read(length)


def _external_file(name: str, location: Any, path: Path | None) -> Path:
    if path is None:
        raise ValueError(f"the tensor {name!r} has external data, so the model must be loaded from its path.")
    if not isinstance(location, str) or not location or "\0" in location:
        raise ValueError(f"the tensor {name!r} has external data, but {location!r} is no file name.")
    file = (path.parent / location).resolve()
    # A hub's cache holds both files as links into one other folder, which is then the model's too.
    if Path(location).is_absolute() or not (
        file.is_relative_to(path.parent.resolve())
        or (file.parent == path.resolve().parent and ".." not in Path(location).parts)
    ):
        raise ValueError(f"the tensor {name!r} has its data at {location!r}, which leaves the model's folder.")
    if not file.is_file():
        raise FileNotFoundError(f"the tensor {name!r} has its external data in {file}, which is missing.")
    return file
