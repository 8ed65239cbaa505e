"""Small new tensors that no interpreter will follow, made without a plan.

Each new size would be a new primitive, and planning that costs ten times as much as filling it.
"""

from __future__ import annotations

from typing import Any

from evenflame._codegen.scalars import F64, I64
from evenflame._core import dtypes
from evenflame._core.native import native
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType
from evenflame._kernels.counting import count_alone, fill_alone
from evenflame._ops.unplanned import BYTES_WORTH_THREADS, Unplanned, are_unwatched

_LARGEST_INTEGER = 1 << 62
_REAL = [dtype for dtype in dict.fromkeys(dtypes.BY_NAME.values()) if not dtype.is_complex]
_count = {dtype: Unplanned(count_alone, dtype._scalar, numbers=1) for dtype in _REAL}
_fill = {
    (dtype, kind): Unplanned(fill_alone, dtype._scalar, numbers=(I64, element))
    for dtype in _REAL
    for kind, element in ((int, I64), (float, F64))
}


def suits(type: TensorType) -> bool:
    is_plain = are_unwatched() and type.place is CPU and not type.is_symbolic and not type.dtype.is_complex
    return is_plain and type.is_contiguous and type.extent <= BYTES_WORTH_THREADS


def filled(wanted: TensorType, value: Any) -> Tensor | None:
    """None for a value that is neither None, which leaves the memory as it is, nor a plain number."""
    kind = type(value)
    if value is not None and kind is not float and (kind is not int or abs(value) > _LARGEST_INTEGER):
        return None
    result: Tensor = native.new_tensor(wanted, wanted.extent)
    if value is not None:
        _fill[wanted.dtype, kind](result._storage.address, wanted.numel, value)
    return result


def counted(wanted: TensorType) -> Tensor:
    result: Tensor = native.new_tensor(wanted, wanted.extent)
    _count[wanted.dtype](result._storage.address, wanted.numel)
    return result
