"""Sharing memory through DLPack.

NumPy owns the capsules and their lifetimes. It refuses bfloat16, so that travels as uint16, and we
rewrite the type code in the capsule.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from evenflame._core import dtypes
from evenflame._core.operators import function, method
from evenflame._core.tensor import Tensor
from evenflame._ops.interop import from_numpy

_CPU = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4
_TENSOR_OFFSET = {b"dltensor": 0, b"dltensor_versioned": 32}
_TYPE_CODE_OFFSET = 20

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    for name, offset in _TENSOR_OFFSET.items():
        if _is_named(capsule, name):
            return ctypes.c_uint8.from_address(_contents(capsule, name) + offset + _TYPE_CODE_OFFSET)
    raise RuntimeError("from_dlpack: expected an object with __dlpack__, or a capsule that has not been used yet.")


class _Offered:
    """A capsule, in the form that NumPy takes."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **request: Any) -> Any:
        return self.capsule


@method
def __dlpack__(self: Tensor, **request: Any) -> Any:
    if self.requires_grad:
        raise BufferError("cannot export a tensor that requires grad. Use tensor.detach().")
    if request.get("stream") == -1:  # It asks for no synchronisation, which is all that a CPU has.
        del request["stream"]
    if self.dtype is not dtypes.bfloat16:
        return self.numpy().__dlpack__(**request)
    capsule = self.view(dtypes.uint16).numpy().__dlpack__(**request)
    _type_code(capsule).value = _BFLOAT
    return capsule


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return _CPU


@function
def to_dlpack(tensor: Tensor) -> Any:
    """Return a DLPack capsule that shares the tensor's memory. It can be used once."""
    return __dlpack__(tensor.detach())


@function
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of another library's array, or of a DLPack capsule."""
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = ext_tensor.__dlpack__()
    code, is_versioned = _type_code(capsule), _is_named(capsule, b"dltensor_versioned")
    if is_bfloat := code.value == _BFLOAT:
        code.value = _UNSIGNED
    tensor = from_numpy(np.from_dlpack(_Offered(capsule)))
    if not is_versioned:
        tensor._storage.read_only = False  # The older capsule cannot say, and its producers offer only writable memory.
    return (tensor.view(dtypes.bfloat16) if is_bfloat else tensor).to(device, copy=bool(copy))
