"""Small new tensors that no interpreter will follow, made without a plan.

Each new size would be a new primitive, and planning that costs ten times as much as filling it.
"""

from __future__ import annotations

import functools
from typing import Any

from evenflame._codegen.scalars import F64, I64
from evenflame._core.dtypes import dtype as DType
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.native import native
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType
from evenflame._kernels.counting import count_alone, fill_alone
from evenflame._ops.unplanned import BYTES_WORTH_THREADS, Unplanned

_LARGEST_INTEGER = 1 << 62


def suits(type: TensorType) -> bool:
    is_plain = modes.stack is EMPTY and type.place is CPU and not type.is_symbolic and not type.dtype.is_complex
    return is_plain and type.is_contiguous and type.extent <= BYTES_WORTH_THREADS


@functools.cache
def _filler(dtype: DType, is_float: bool) -> Unplanned:
    return Unplanned(fill_alone, dtype._scalar, numbers=(I64, F64 if is_float else I64))


@functools.cache
def _counter(dtype: DType) -> Unplanned:
    return Unplanned(count_alone, dtype._scalar, numbers=1)


def filled(wanted: TensorType, value: Any) -> Tensor | None:
    """None for a value that is neither None, which leaves the memory as it is, nor a plain number."""
    kind = type(value)
    if value is not None and kind is not float and (kind is not int or abs(value) > _LARGEST_INTEGER):
        return None
    result: Tensor = native.new_tensor(wanted, wanted.extent)
    if value is not None:
        _filler(wanted.dtype, kind is float)(result._storage.address, wanted.numel, value)
    return result


def counted(wanted: TensorType) -> Tensor:
    result: Tensor = native.new_tensor(wanted, wanted.extent)
    _counter(wanted.dtype)(result._storage.address, wanted.numel)
    return result
