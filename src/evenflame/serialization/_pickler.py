"""Writing objects as PyTorch would, with their storages set aside."""

from __future__ import annotations

import functools
import pickle
import types
from collections import OrderedDict
from typing import Any

from evenflame._core import devices, dtypes
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, META, Size
from evenflame._ops.pickling import user_attributes
from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.nn.parameter import Parameter
from evenflame.serialization._names import STORAGE_OF, UNTYPED, Name, stored_name

Storages = dict[UntypedStorage, tuple[str, dtypes.dtype]]
"""The key and element type under which each is saved."""


class _Translating(pickle._Pickler):
    """The pure-Python pickler, since the other insists on importing every module that it names."""

    write: Any

    def __init__(self, file: Any, protocol: int, storages: Storages, is_legacy: bool) -> None:
        super().__init__(file, protocol)
        self.storages, self.is_legacy = storages, is_legacy

    def _register(self, storage: UntypedStorage, dtype: dtypes.dtype) -> tuple[str, dtypes.dtype]:
        fits = dtype in STORAGE_OF and storage.nbytes() % dtype.itemsize == 0
        return self.storages.setdefault(storage, (str(len(self.storages)), dtype if fits else dtypes.uint8))

    def persistent_id(self, x: Any) -> Any:
        if not isinstance(x, UntypedStorage):
            return None
        if x.device is devices.META_DEVICE:
            raise RuntimeError("save: a storage on the meta device has no bytes.")
        key, dtype = self._register(x, dtypes.uint8)
        return (
            "storage",
            STORAGE_OF.get(dtype, UNTYPED),
            key,
            "cpu",
            x.nbytes() // dtype.itemsize,
            *[None] * self.is_legacy,
        )

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return self._reduce_tensor(x)
        if type(x) is Size:
            return Size, (tuple(x),)
        if type(x) is devices.layout:
            return Name("torch.serialization", "_get_layout"), (str(x),)
        if type(x) is Name:
            return x.name
        if isinstance(x, types.FunctionType) and stored_name(x, x.__name__):
            return x.__name__
        return NotImplemented

    def save_global(self, x: Any, name: str | None = None) -> None:
        if stored := x if type(x) is Name else stored_name(x, name or x.__qualname__):
            self.write(pickle.GLOBAL + f"{stored.module}\n{stored.name}\n".encode())
            self.memoize(x)  # type: ignore[attr-defined]
        else:
            super().save_global(x, name)  # type: ignore[misc]

    def _reduce_tensor(self, x: Tensor) -> Any:
        if x._type.place not in (CPU, META) or type(x).__reduce_ex__ is not Tensor.__reduce_ex__:
            return NotImplemented
        state = user_attributes(x)
        if type(x) is Parameter:
            name = "_rebuild_parameter_with_state" if state else "_rebuild_parameter"
            return _utility(name), (x.detach(), x.requires_grad, OrderedDict(), *[state] * bool(state))
        rebuild, arguments = self._reduce_window(x)
        if type(x) is Tensor and not state:
            return rebuild, arguments
        return Name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, type(x), arguments, state)

    def _reduce_window(self, x: Tensor) -> tuple[Name, tuple[Any, ...]]:
        geometry = tuple(x.shape), tuple(x.stride()), x.requires_grad
        if x.is_meta:
            return _utility("_rebuild_meta_tensor_no_storage"), (x.dtype, *geometry)
        storage = x.untyped_storage()
        arguments: tuple[Any, ...] = storage, x.storage_offset(), *geometry, OrderedDict()
        if self._register(storage, x.dtype)[1] is x.dtype:
            return _utility("_rebuild_tensor_v2"), arguments
        return _utility("_rebuild_tensor_v3"), (*arguments, x.dtype)


@functools.cache  # One object for each, so that a pickle spells its name once.
def _utility(name: str) -> Name:
    return Name("torch._utils", name)


def dump(x: Any, file: Any, pickle_module: Any, protocol: int, is_legacy: bool) -> Storages:
    """Write the pickle, and return the storages that it refers to."""
    cls: Any = _Translating
    if pickle_module is not pickle:
        if not issubclass(pickle_module.Pickler, pickle._Pickler):
            raise NotImplementedError(
                f"save: {pickle_module.__name__} is not built on Python's own pickler, as dill is."
            )
        cls = type("Pickler", (_Translating, pickle_module.Pickler), {})
    storages: Storages = {}
    cls(file, protocol, storages, is_legacy).dump(x)
    return storages
