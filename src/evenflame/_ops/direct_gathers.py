"""Small look-ups that no interpreter or gradient will follow, made without a plan.

The usual way lines the index up with the table by views, and each of those is new for a new number of entries.
"""

from __future__ import annotations

import array
import math

from evenflame._codegen.scalars import I64, UNSIGNED_OF_SIZE
from evenflame._core import dtypes
from evenflame._core.native import native
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, tensor_type
from evenflame._kernels.indexed import take_rows
from evenflame._ops.unplanned import BYTES_WORTH_THREADS, Unplanned, are_unwatched

_take_rows = {
    size: Unplanned(take_rows, bits, bits, I64, I64, I64, numbers=0) for size, bits in UNSIGNED_OF_SIZE.items()
}


def looked_up(table: Tensor, first: Tensor, second: Tensor | None = None) -> Tensor | None:
    """`table[first]` or `table[first, second]`. None if the call is unusual, or an index is negative or too large."""
    whole, index, used = table._type, first._type, 1 if second is None else 2
    if not (are_unwatched((table,)) and whole.place is index.place is CPU and whole.ndim >= used and index.ndim):
        return None
    if not (whole.is_contiguous and index.is_contiguous and index.dtype is dtypes.int64) or whole.dtype.is_complex:
        return None
    shape = tuple(whole.shape)
    width = math.prod(shape[used:])
    if second is not None and second._type is not index:
        return None
    if not 0 < index.numel * width * whole.dtype.itemsize <= BYTES_WORTH_THREADS:
        return None
    type = tensor_type(whole.dtype, (*index.shape, *shape[used:]))
    result: Tensor = native.new_tensor(type, type.extent)
    sizes = array.array("q", (index.numel, shape[0], shape[1] if used == 2 else 1, width))
    _take_rows[whole.dtype.itemsize](*native.words((table, result, first, second)), sizes.buffer_info()[0])
    return None if sizes[0] < 0 else result
