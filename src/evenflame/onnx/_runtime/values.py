"""ONNX Runtime's handles on arrays, and its way of binding them to a session's inputs and outputs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from evenflame.onnx._runtime import errors
from evenflame.onnx._tensors import type_name

ElementType = DTypeLike | int


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise errors.NotImplemented(f"evenflame runs on the CPU, not on {device_type!r}.")


def _numpy_dtype(element_type: ElementType) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> np.ndarray:
    """The caller's own memory, which it keeps alive."""
    dtype = _numpy_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    if not address:
        raise errors.InvalidArgument("the address of a bound buffer is null.")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


class OrtValue:
    """A NumPy array, whose memory it shares."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.zeros(shape, _numpy_dtype(element_type)))

    def numpy(self) -> np.ndarray:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self._array.dtype)

    def data_type(self) -> str:
        return f"tensor({type_name(self.element_type())})"

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: np.ndarray) -> None:
        """Overwrite the values with those of an array of the same shape and type."""
        if (data.shape, data.dtype) != (self._array.shape, self._array.dtype):
            given, held = (f"{x.dtype}{list(x.shape)}" for x in (data, self._array))
            raise errors.InvalidArgument(f"a buffer of {held} cannot take a value of {given}.")
        self._array[...] = data


class IOBinding:
    """Inputs and outputs that are named once, for `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        """Where each output goes, or None if each run allocates it."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to a buffer needs its element_type and shape.")
        else:
            self._buffers[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """Return the last run's outputs, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Do nothing, since a CPU's copies are complete when they return."""

    def synchronize_outputs(self) -> None:
        """Do nothing, since a run is complete when it returns."""

    def _store(self, arrays: Sequence[np.ndarray]) -> None:
        pairs = list(zip(self._buffers.values(), arrays, strict=True))
        for buffer, array in pairs:
            if buffer is not None:
                buffer.update_inplace(array)
        self._results = [buffer or OrtValue(array) for buffer, array in pairs]
