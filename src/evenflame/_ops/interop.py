"""Sharing memory with NumPy and with Python's buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.modes import modes
from evenflame._core.operators import function, method
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import tensor_type


def can_share(array: np.ndarray) -> bool:
    """Whether a tensor can describe the array's memory as it is."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return True
    steps = [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]
    return array.dtype.isnative and all(stride >= 0 and stride % array.itemsize == 0 for stride in steps)


@function
def from_numpy(ndarray: np.ndarray) -> Tensor:
    """Return a tensor that shares the array's memory. If that is read-only, so is the tensor.

    Args:
        ndarray: any NumPy array of a dtype that tensors have, without negative strides.

    Example:
        >>> import numpy as np
        >>> array = np.zeros(2)
        >>> ef.from_numpy(array)[0] = 7
        >>> array
        array([7., 0.])
    """
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, but got {type(ndarray).__name__}.")
    dtype = dtypes.from_numpy_dtype(ndarray.dtype)
    if not can_share(ndarray):
        raise ValueError(
            f"from_numpy: cannot share an array of type {ndarray.dtype.str} with strides {ndarray.strides}. It needs "
            "native byte order, and strides that are whole elements and not negative. Pass array.copy()."
        )
    window = tensor_type(dtype, ndarray.shape, [abs(stride) // dtype.itemsize for stride in ndarray.strides])
    address, read_only = ndarray.__array_interface__["data"]
    return make_tensor(Storage.borrowed(ndarray, address, window.extent, read_only=read_only), 0, window)


@function
def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """Return a 1-d tensor that shares a buffer's bytes."""
    return from_numpy(np.frombuffer(buffer, dtype._numpy, count, offset)).requires_grad_(requires_grad)


@method
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray:
    """Return an array that shares this tensor's memory. bfloat16 becomes the type from ml_dtypes.

    Args:
        force: detach a tensor that requires grad, which is otherwise an error.

    Example:
        >>> ef.arange(3).numpy()
        array([0, 1, 2])
    """
    if self.requires_grad and modes.grad and not force:
        raise RuntimeError("numpy: the tensor requires grad. Use tensor.detach().numpy().")
    array = self._array()
    self._storage.escape()
    return array


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.asarray(numpy(self), dtype=dtype, copy=copy)


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return from_numpy(np.asarray(array, order="C"))
