"""The reductions that `_pickles` registers, and the functions that PyTorch's plain pickles call."""

from __future__ import annotations

import copyreg
import functools
import io
import pickle
import pkgutil
import types
from typing import Any

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame._ops.pickling import own_reduction
from evenflame._ops.sharing import is_shared
from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.serialization import _legacy, load
from evenflame.serialization._names import STORAGE_OF, Name, stored_name
from evenflame.serialization._pickler import dump
from evenflame.serialization._rebuilding import LABELS, REBUILDERS
from evenflame.serialization._translation import reduce_as_pytorch

_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


def _load_from_bytes(data: bytes) -> UntypedStorage:
    """In a plain pickle, a storage is a whole checkpoint in the older format."""
    return load(io.BytesIO(data), weights_only=True)


def _original(x: Any) -> Any:
    return getattr(x, "original", x) if type(x) in (_Call, types.FunctionType) else x


def _published(dotted: str, function: Any) -> Any:
    """A function that pickles as `dotted`."""

    def rebuild(*arguments: Any) -> Any:
        return function(*map(_original, arguments))

    rebuild.__module__, _, rebuild.__qualname__ = dotted.rpartition(".")
    vars(rebuild)["original"] = function
    return rebuild


FUNCTIONS = {
    dotted: _published(dotted, function)
    for dotted, function in (REBUILDERS | {"torch.storage._load_from_bytes": _load_from_bytes}).items()
}


def functions_of(module: str) -> dict[str, Any]:
    return {function.__qualname__: function for function in FUNCTIONS.values() if function.__module__ == module}


class _Call:
    """Calls `function`, as `copy` does with a reduction at once. Pickled, it is whatever `recipe` makes."""

    def __init__(self, function: Any, *recipe: Any) -> None:
        self.original, self.recipe = function, recipe

    def __call__(self, *arguments: Any) -> Any:
        return self.original(*map(_original, arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def _lookup(name: Name) -> tuple[Any, ...]:
    return pkgutil.resolve_name, (f"{name.module}:{name.name}",)


@functools.cache
def _stand_in(cls: type) -> Any:
    name = stored_name(cls, cls.__qualname__)
    return _Call(cls, *_lookup(name)) if name else cls


def _translated(x: Any) -> Any:
    if type(x) is Name:
        return FUNCTIONS[f"{x.module}.{x.name}"]
    return _stand_in(x) if isinstance(x, type) and x.__module__.startswith("evenflame") else x


def _is_labelled(storage: UntypedStorage, dtype: dtypes.dtype) -> bool:
    # A shared storage may travel as a handle, which has no label.
    fits = dtype in STORAGE_OF and storage.nbytes() % dtype.itemsize == 0 and not is_shared(storage._as_tensor())
    return LABELS.setdefault(storage, dtype if fits else dtypes.uint8) is dtype and fits


def _reduce_storage(storage: UntypedStorage) -> tuple[Any, ...]:
    labelled = {storage: ("0", LABELS.setdefault(storage, dtypes.uint8))}
    storages = dump(storage, pickled := io.BytesIO(), pickle, 2, True, labelled)
    _legacy.write(file := io.BytesIO(), pickled.getvalue(), storages)
    return FUNCTIONS["torch.storage._load_from_bytes"], (file.getvalue(),)


def _own_reduction(x: Any) -> Any:
    return own_reduction(x) if type(x).__reduce_ex__ is Tensor.__reduce_ex__ else x.__reduce_ex__(2)


def reduce_by_pytorchs_names(x: Any) -> Any:
    if type(x) is UntypedStorage and x.device.type == "cpu":
        return _reduce_storage(x)
    if isinstance(x, types.FunctionType) and (name := stored_name(x, x.__name__)):
        return _lookup(name)
    reduction = reduce_as_pytorch(x, _is_labelled) or _own_reduction(x)
    if isinstance(reduction, str):
        name = stored_name(x, reduction)
        return _lookup(name) if name else reduction
    make, arguments, *rest = reduction
    if make is _NEW:  # The pickler would insist that the first argument is the object's real class.
        cls, *arguments = arguments
        make = _Call(functools.partial(_NEW, cls), functools.partial, (_NEW, _translated(cls)))
    if make is getattr:  # A method of Tensor.
        return _lookup(Name("torch", f"Tensor.{arguments[1]}"))
    make = _translated(make)
    takes_stand_ins = type(make) is _Call or hasattr(make, "original")
    return make, tuple(map(_translated, arguments) if takes_stand_ins else arguments), *rest
