"""The older face of a tensor's memory, which counts elements where `UntypedStorage` counts bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

from evenflame._core import devices, dtypes
from evenflame._core.operators import function, method, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.conversion import SHORT_NAMES
from evenflame._ops.untyped_storage import UntypedStorage, window_on


class TypedStorage:
    """A storage as elements of one dtype: made from a size, from values, or around `wrap_storage`."""

    __module__ = "evenflame"
    dtype: dtypes.dtype

    def __init__(
        self,
        data: int | Sequence[Any] = 0,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: dtypes.dtype | None = None,
        device: Any = None,
        _internal: bool = False,
    ) -> None:
        self.dtype = dtype or getattr(self, "dtype", None) or dtypes.get_default_dtype()
        if wrap_storage is None:
            make = ops.empty if isinstance(data, int) else ops.tensor
            wrap_storage = make(data, dtype=self.dtype, device=device).untyped_storage()
        self._untyped_storage = wrap_storage

    @classmethod
    def from_buffer(cls, buffer: Any, *, dtype: dtypes.dtype | None = None) -> Self:
        """Return a copy of bytes that are in this machine's order."""
        return cls(wrap_storage=UntypedStorage(bytes(buffer)), dtype=dtype)

    _from_buffer = from_buffer

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, size: int = 0) -> Self:
        """Map a file's first `size` elements, as `evenflame.from_file` does."""
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize))

    def _as_tensor(self) -> Tensor:
        return window_on(self._untyped_storage, self.dtype, 0, [len(self)], [1])

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    @property
    def device(self) -> devices.device:
        return self._untyped_storage.device

    def size(self) -> int:
        return self.nbytes() // self.element_size()

    __len__ = _size = size

    def element_size(self) -> int:
        return self.dtype.itemsize

    def nbytes(self) -> int:
        return self._untyped_storage.nbytes()

    def data_ptr(self) -> int:
        return self._untyped_storage.data_ptr()

    def cpu(self) -> Self:
        self._untyped_storage.cpu()  # It raises for a storage on meta.
        return self

    def is_shared(self) -> bool:
        return self._as_tensor().is_shared()

    def share_memory_(self) -> Self:
        self._as_tensor().share_memory_()
        return self

    def tolist(self) -> list[Any]:
        return self._as_tensor().tolist()

    def clone(self) -> Self:
        return type(self)(wrap_storage=self._untyped_storage.clone(), dtype=self.dtype)

    def copy_(self, source: TypedStorage, non_blocking: bool = False) -> Self:
        self._as_tensor().copy_(source._as_tensor())
        return self

    def fill_(self, value: Any) -> Self:
        self._as_tensor().fill_(value)
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, slice):
            raise RuntimeError("a typed storage cannot be sliced. Slice its untyped() bytes, or a tensor.")
        return self._as_tensor()[index].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._as_tensor()[index] = value

    def __repr__(self) -> str:
        return f"<TypedStorage of {len(self)} {self.dtype} on {self.device}>"


ops.TypedStorage = TypedStorage
for _name, _dtype in (SHORT_NAMES | {"ComplexFloat": dtypes.complex64, "ComplexDouble": dtypes.complex128}).items():
    setattr(
        ops, f"{_name}Storage", type(f"{_name}Storage", (TypedStorage,), {"dtype": _dtype, "__module__": "evenflame"})
    )


@method
def storage(self: Tensor) -> Any:
    """Return the whole memory that this tensor is a window on, as elements of its dtype."""
    return TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)


@function
def is_storage(obj: Any, /) -> bool:
    """Return whether `obj` is a storage, typed or not."""
    return isinstance(obj, (TypedStorage, UntypedStorage))
