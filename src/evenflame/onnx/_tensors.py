"""ONNX's element types and stored tensors, checked before any memory is given to them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, ValueInfoProto, numpy_helper

import evenflame as ef
from evenflame._core.dtypes import dtype as DType
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import tensor_type
from evenflame._ops.construction import copied_from
from evenflame.onnx._external_data import ModelFiles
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

_NARROW_INTEGERS = {"int4": np.int8, "uint4": np.uint8, "int2": np.int8, "uint2": np.uint8}
_MOST_DIMENSIONS = 32
_MOST_SPARSE_ELEMENTS = 1 << 28


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"type {code}"


def type_text(proto: TypeProto) -> str:
    """A value's type as the standard spells it, or "" if the file does not give it."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({type_name(proto.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({type_text(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_text(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({type_name(proto.map_type.key_type)},{type_text(proto.map_type.value_type)})"
    return ""


def constant(array: np.ndarray) -> Tensor:
    """A copy that nobody else can write to, so that its packed forms can be kept."""
    return known(array) if array.size <= MOST_KNOWN_ELEMENTS else frozen(copied_from(array))


def as_proto(x: Tensor, name: str) -> TensorProto:
    data = x.detach().contiguous()._array().tobytes()
    return TensorProto(name=name, dims=x.shape, data_type=CODES[x.dtype], raw_data=data)


def read_value_info(proto: ValueInfoProto) -> ValueInfo:
    declared = proto.type.tensor_type
    shape = tuple(map(_read_size, declared.shape.dim)) if declared.HasField("shape") else None
    return ValueInfo(proto.name, DTYPES.get(declared.elem_type), shape)


def _read_size(dim: Any) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None


def read_tensor(proto: TensorProto, files: ModelFiles) -> Tensor | TensorProto:
    """An element type that we lack stays a TensorProto, with its data inside."""
    if proto.data_type in DTYPES:
        if proto.data_location == TensorProto.EXTERNAL and (x := _read_in_place(proto, files)) is not None:
            return x
        return constant(_read_array(proto, files))
    kept = TensorProto()
    kept.CopyFrom(proto)
    if proto.data_location == TensorProto.EXTERNAL:
        kept.raw_data, kept.data_location = files.extent_of(proto, None).read(), TensorProto.DEFAULT
        del kept.external_data[:]
    return kept


def _read_in_place(proto: TensorProto, files: ModelFiles) -> Tensor | None:
    """A large tensor with no copy on the way, if its bytes need no checking."""
    dtype, shape = DTYPES[proto.data_type], tuple(proto.dims)
    count = _element_count(proto.name, shape)
    extent = files.extent_of(proto, count * dtype.itemsize)
    if count <= MOST_KNOWN_ELEMENTS or dtype is ef.bool or extent.length != count * dtype.itemsize:
        return None
    return frozen(make_tensor(extent.storage(), 0, tensor_type(dtype, shape)))


def is_narrow_integer(x: object) -> bool:
    """Whether a constant packs several integers into each byte."""
    return isinstance(x, TensorProto) and type_name(x.data_type) in _NARROW_INTEGERS


def widened(proto: TensorProto) -> Tensor:
    """Such a constant as int8 or uint8."""
    _element_count(proto.name, tuple(proto.dims))
    return constant(_converted_by_onnx(proto).astype(_NARROW_INTEGERS[type_name(proto.data_type)]))


def _converted_by_onnx(proto: TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(proto)
    except ValueError as error:
        raise ValueError(f"the tensor {proto.name!r} does not hold {list(proto.dims)} values: {error}") from error


def read_sparse_tensor(proto: SparseTensorProto, files: ModelFiles) -> Tensor:
    name, shape = proto.values.name, tuple(proto.dims)
    if proto.values.data_type not in DTYPES or proto.indices.data_type != TensorProto.INT64:
        raise ValueError(f"the sparse tensor {name!r} needs numbers for values and int64 for indices.")
    if (count := _element_count(name, shape)) > _MOST_SPARSE_ELEMENTS:
        raise ValueError(f"the sparse tensor {name!r} has {count} elements, over the limit of {_MOST_SPARSE_ELEMENTS}.")
    values, indices = _read_array(proto.values, files), _read_array(proto.indices, files)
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


def _read_array(proto: TensorProto, files: ModelFiles) -> np.ndarray:
    dtype, shape = DTYPES[proto.data_type], tuple(proto.dims)
    size = _element_count(proto.name, shape) * dtype.itemsize
    if proto.data_location == TensorProto.EXTERNAL:
        data = files.extent_of(proto, size).read()
    elif proto.HasField("raw_data"):
        data = proto.raw_data
    else:
        return _converted_by_onnx(proto)
    if len(data) != size:
        raise ValueError(f"the tensor {proto.name!r} of shape {list(shape)} needs {size} bytes, but has {len(data)}.")
    if dtype is ef.bool:
        return np.frombuffer(data, np.uint8).reshape(shape) != 0
    return np.frombuffer(data, dtype._numpy).reshape(shape)
