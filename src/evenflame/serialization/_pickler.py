"""Writing objects as PyTorch would, with their storages set aside."""

from __future__ import annotations

import copyreg
import pickle
import types
from typing import Any

from evenflame._core import devices, dtypes
from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.serialization._names import STORAGE_OF, UNTYPED, Name, stored_name
from evenflame.serialization._translation import reduce_as_pytorch

Storages = dict[UntypedStorage, tuple[str, dtypes.dtype]]
"""The key and element type under which each is saved."""


class _Translating(pickle._Pickler):
    """The pure-Python pickler, since the other insists on importing every module that it names."""

    write: Any

    def __init__(self, file: Any, protocol: int, storages: Storages, is_legacy: bool) -> None:
        super().__init__(file, protocol)
        self.storages, self.is_legacy = storages, is_legacy
        # The alias registers reducers for plain pickles. This pickler can write PyTorch's names directly.
        registered = copyreg.dispatch_table.items()
        self.dispatch_table = {
            cls: reducer for cls, reducer in registered if not hasattr(reducer, "writes_pytorchs_names")
        }

    def _register(self, storage: UntypedStorage, dtype: dtypes.dtype) -> tuple[str, dtypes.dtype]:
        fits = dtype in STORAGE_OF and storage.nbytes() % dtype.itemsize == 0
        return self.storages.setdefault(storage, (str(len(self.storages)), dtype if fits else dtypes.uint8))

    def _is_labelled(self, storage: UntypedStorage, dtype: dtypes.dtype) -> bool:
        return self._register(storage, dtype)[1] is dtype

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
        if reduction := reduce_as_pytorch(x, self._is_labelled):
            return reduction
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


def dump(
    x: Any, file: Any, pickle_module: Any, protocol: int, is_legacy: bool, storages: Storages | None = None
) -> Storages:
    """Write the pickle, and return the storages that it refers to. Those in `storages` keep their keys and dtypes."""
    cls: Any = _Translating
    if pickle_module is not pickle:
        if not issubclass(pickle_module.Pickler, pickle._Pickler):
            raise NotImplementedError(
                f"save: {pickle_module.__name__} is not built on Python's own pickler, as dill is."
            )
        cls = type("Pickler", (_Translating, pickle_module.Pickler), {})
    storages = dict(storages or {})
    cls(file, protocol, storages, is_legacy).dump(x)
    return storages
