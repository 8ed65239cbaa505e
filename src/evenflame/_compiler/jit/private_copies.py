"""Private copies of memory that NumPy or others can write to at any moment.

A deferred call reads such a copy, taken when the call was made. One that still equals its original is used again,
so weights that have escaped are compared on each call, but not folded and packed again.
"""

from __future__ import annotations

import ctypes

from evenflame._codegen.weak import WeakKeys
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor

_compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


class PrivateCopies:
    def __init__(self) -> None:
        self._copies: WeakKeys[Storage, dict[tuple[int, int], Storage]] = WeakKeys()

    def of(self, x: Tensor) -> Tensor:
        """A tensor of the same type and present values, which nothing will overwrite."""
        copies = self._copies.setdefault(x._storage, {})
        address, size = x._storage.address + x._offset, x._type.extent
        copy = copies.get((x._offset, size))
        if copy is None or _compare(copy.address, address, size):
            if copy is None and size + sum(size for _, size in list(copies)) > 2 * x._storage.size:
                copies.clear()
            copy = Storage(size)
            ctypes.memmove(copy.address, address, size)
            copies[x._offset, size] = copy
        return make_tensor(copy, 0, x._type)
