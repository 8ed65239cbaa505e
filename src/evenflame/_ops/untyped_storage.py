"""The public face of a tensor's bytes."""

from __future__ import annotations

import mmap
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflame._codegen.weak import WeakValues
from evenflame._core import devices, dtypes
from evenflame._core.mapped_files import MappedFile
from evenflame._core.operators import function, method, ops
from evenflame._core.purity import impure
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import CPU, META, tensor_type
from evenflame._ops.factories import checked_geometry


class UntypedStorage:
    """The bytes that a tensor and its views share. There is one such object for each storage."""

    __module__ = "evenflame"
    _storage: Storage

    def __new__(cls, data: int | Sequence[int] = 0, *, device: Any = None) -> UntypedStorage:
        if isinstance(data, int):
            return ops.empty(data, dtype=dtypes.uint8, device=device).untyped_storage()
        return ops.tensor(list(data), dtype=dtypes.uint8, device=device).untyped_storage()

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Map a file's first `nbytes`. With `shared`, writes reach the file, which is created or grown if need be."""
        with open(filename, "a+b" if shared else "rb") as file:
            if shared and os.fstat(file.fileno()).st_size < nbytes:
                file.truncate(nbytes)
            if (size := os.fstat(file.fileno()).st_size) < nbytes:
                raise RuntimeError(f"from_file: {filename} has {size} bytes, fewer than the {nbytes} asked for.")
            if not nbytes:
                return UntypedStorage()
            if not shared:
                return _WholeFile.of(MappedFile(file.fileno(), nbytes))
            mapping = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_WRITE)
        return ops.frombuffer(mapping, dtype=dtypes.uint8).untyped_storage()

    @property
    def device(self) -> devices.device:
        return self._as_tensor().device

    def _as_tensor(self) -> Tensor:
        place = META if self._storage.owner is None else CPU
        return make_tensor(self._storage, 0, tensor_type(dtypes.uint8, [self._storage.size], place=place))

    def nbytes(self) -> int:
        return self._storage.size

    size = __len__ = nbytes

    def element_size(self) -> int:
        return 1

    def data_ptr(self) -> int:
        return self._as_tensor().data_ptr()

    def untyped(self) -> UntypedStorage:
        return self

    def cpu(self) -> UntypedStorage:
        return self._as_tensor().cpu().untyped_storage()

    def fill_(self, value: int) -> UntypedStorage:
        self._as_tensor().fill_(value)
        return self

    def is_shared(self) -> bool:
        return self._as_tensor().is_shared()

    def share_memory_(self) -> UntypedStorage:
        self._as_tensor().share_memory_()
        return self

    def tolist(self) -> list[int]:
        return self._as_tensor().tolist()

    def clone(self) -> UntypedStorage:
        return self._as_tensor().clone().untyped_storage()

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> UntypedStorage:
        self._as_tensor().copy_(source._as_tensor())
        return self

    def __getitem__(self, index: int | slice) -> Any:
        part = self._as_tensor()[index]
        if not part.is_contiguous():
            raise RuntimeError("a storage can be sliced only with a step of 1.")
        return ops.from_numpy(part.numpy()).untyped_storage() if part.ndim else part.item()

    def __setitem__(self, index: int | slice, value: int) -> None:
        self._as_tensor()[index] = value

    def __deepcopy__(self, memo: dict[int, Any]) -> UntypedStorage:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device is devices.META_DEVICE:
            return _meta_storage, (self.nbytes(),)
        return _storage_of_bytes, (self._as_tensor()._array().tobytes(),)

    def __repr__(self) -> str:
        return f"<UntypedStorage of {self.nbytes()} bytes on {self.device}>"


class _WholeFile(UntypedStorage):
    """A privately mapped file. Loaders only slice it, and its slices stay ordinary storages unless it is used whole."""

    _file: MappedFile

    @staticmethod
    def of(file: MappedFile) -> UntypedStorage:
        face = object.__new__(_WholeFile)
        face._file = file
        return face

    def __getattr__(self, name: str) -> Storage:
        if name != "_storage":
            raise AttributeError(name)
        self._storage = self._file.storage(0, self._file.size)
        _faces.setdefault(id(self._storage), self)
        return self._storage

    @property
    def device(self) -> devices.device:
        return devices.CPU_DEVICE

    def nbytes(self) -> int:
        return self._storage.size if "_storage" in vars(self) else self._file.size

    size = __len__ = nbytes

    def __getitem__(self, index: int | slice) -> Any:
        if "_storage" in vars(self) or not isinstance(index, slice) or index.step not in (None, 1):
            return super().__getitem__(index)
        start, stop, _ = index.indices(self._file.size)
        return face_of(self._file.storage(start, max(start, stop)))


@function
@impure
def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int = 0,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a file's first `size` elements, mapped into memory.

    With `shared`, writes reach the file, which is created or made longer if need be.
    """
    if devices.usable_device(device or "cpu") is not devices.CPU_DEVICE:
        raise RuntimeError(f"from_file: a file can be mapped only on the CPU, but got device {device}.")
    dtype = dtypes.as_dtype(dtype)
    storage = UntypedStorage.from_file(filename, bool(shared), size * dtype.itemsize)
    return window_on(storage, dtype, 0, [size], [1]).requires_grad_(requires_grad)


def _storage_of_bytes(data: bytes) -> UntypedStorage:
    return ops.tensor(np.frombuffer(data, np.uint8), device="cpu").untyped_storage()


def _meta_storage(size: int) -> UntypedStorage:
    return UntypedStorage(size, device="meta")


_faces: WeakValues[int, UntypedStorage] = WeakValues()


@method
@impure
def untyped_storage(self: Tensor) -> Any:
    """Return the bytes that this tensor is a window on."""
    return face_of(self._storage)


def face_of(storage: Storage) -> UntypedStorage:
    if (face := _faces.get(id(storage))) is None:
        face = object.__new__(UntypedStorage)
        face._storage = storage
        face = _faces.setdefault(id(storage), face)
    return face


def window_on(
    storage: UntypedStorage, dtype: dtypes.dtype, offset: int, size: Sequence[int], stride: Sequence[int]
) -> Tensor:
    """A tensor on `storage`, checked to lie inside it. `offset` counts elements."""
    whole = storage._as_tensor()
    return whole[: len(whole) - len(whole) % dtype.itemsize].view(dtype).as_strided(size, stride, offset).detach()


@method
def set_(
    self: Tensor,
    source: Any = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Become a window on another tensor's memory or on a storage, or with no argument become empty."""
    source = self.new_empty(0) if source is None else getattr(source, "_untyped_storage", source)
    if isinstance(source, Tensor) and source.dtype is not self.dtype:
        raise RuntimeError(f"set_: the source is {source.dtype}, but this tensor is {self.dtype}.")
    if size is not None or isinstance(source, UntypedStorage):
        storage = source.untyped_storage() if isinstance(source, Tensor) else source
        shape = [storage.nbytes() // self.itemsize] if size is None else size
        geometry = checked_geometry("set_", shape, self._type.new(shape).strides if stride is None else stride)
        source = window_on(storage, self.dtype, storage_offset, *geometry)
    self._counter.version += 1
    self._become(source)
    return self


@method
@impure
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Return whether two tensors are the same window on the same memory."""
    return self._storage is tensor._storage and self._offset == tensor._offset and self._type is tensor._type
