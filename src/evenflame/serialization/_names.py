"""Files name classes and functions as PyTorch does, so that either framework can read them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from dataclasses import dataclass
from typing import Any, NoReturn

from evenflame._core import dtypes
from evenflame._core.generator import Generator
from evenflame._core.graph import RemovableHandle
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.version_string import TorchVersion
from evenflame._ops.conversion import SHORT_NAMES
from evenflame.nn.modules._state import IncompatibleKeys, _WrappedHook
from evenflame.serialization._errors import CheckpointError


@dataclass(frozen=True)
class Name:
    """Something of PyTorch's that a file mentions, and that has no counterpart here."""

    module: str
    name: str

    def __call__(self, *arguments: Any) -> NoReturn:
        # Pickle insists that a rebuilding function be callable.
        raise CheckpointError(f"the file calls {self.module}.{self.name}, which is only a label.")


UNTYPED = Name("torch.storage", "UntypedStorage")
_STORED = SHORT_NAMES | {"ComplexFloat": dtypes.complex64, "ComplexDouble": dtypes.complex128}
STORAGE_OF = {dtype: Name("torch", f"{short}Storage") for short, dtype in _STORED.items()}
DTYPE_OF = {name: dtype for dtype, name in STORAGE_OF.items()} | {UNTYPED: dtypes.uint8}

_LAYERS = "torch.nn.modules"
_MOVED_MODULES = {
    "evenflame.nn.modules._attention": f"{_LAYERS}.activation",
    "evenflame.nn.modules._softmax": f"{_LAYERS}.activation",
    "evenflame.nn.modules._rnn_cells": f"{_LAYERS}.rnn",
    "evenflame._ops.return_types": "torch.return_types",
}
_LAZY_HOMES = {"LazyLinear": "linear", "LazyConv": "conv", "LazyBatch": "batchnorm", "LazyInstance": "instancenorm"}
_PLACED = {
    Generator: Name("torch._C", "Generator"),
    TorchVersion: Name("torch.torch_version", "TorchVersion"),
    RemovableHandle: Name("torch.utils.hooks", "RemovableHandle"),
    IncompatibleKeys: Name(f"{_LAYERS}.module", "_IncompatibleKeys"),
    _WrappedHook: Name(f"{_LAYERS}.module", "_WrappedHook"),
}
"""Classes whose place in PyTorch does not follow from their place here."""
_FOUND_AT = {name: cls for cls, name in _PLACED.items()} | {
    Name("torch._C", "TensorBase"): Tensor,
    Name("torch._C", "_TensorBase"): Tensor,
    Name("torch._C", "_VariableFunctionsClass"): ops,
}
_BINDINGS = {
    "torch.functional": "torch",
    "torch._C._nn": "torch.nn.functional",
    **{f"torch._C._{family}": f"torch.{family}" for family in ("fft", "linalg", "special")},
}
"""PyTorch's functions are pickled by the private modules that define them."""
_FUNCTION_HOMES = ("evenflame.nn.functional", "evenflame", "evenflame.linalg", "evenflame.fft", "evenflame.special")


def _renamed(module: str, old: str, new: str) -> str:
    root, dot, rest = module.partition(".")
    return new + dot + rest if root == old else module


def stored_name(x: Any, name: str) -> Name | None:
    """PyTorch's name for one of our classes, functions or constants, found through a public module that holds it."""
    home = getattr(x, "__module__", None) or ""
    if home.partition(".")[0] != "evenflame":
        return None
    if isinstance(x, type) and x in _PLACED:
        return _PLACED[x]
    if home in _MOVED_MODULES and getattr(sys.modules[home], name, None) is x and name[0] != "_":
        return Name(_MOVED_MODULES[home], name)
    if home == "evenflame.nn.modules.lazy":
        for prefix, module in _LAZY_HOMES.items():
            if name.startswith(prefix):
                return Name(f"{_LAYERS}.{module}", name)
    public = home.partition("._")[0]
    for module in (public, *_FUNCTION_HOMES):
        if getattr(sys.modules.get(module), "__dict__", {}).get(name) is x:
            return Name(_renamed(module, "evenflame", "torch"), name)
    return _other_spelling(x)


def _other_spelling(x: Any) -> Name | None:
    for module in _FUNCTION_HOMES:
        for name, member in getattr(sys.modules.get(module), "__dict__", {}).items():
            if member is x and name[0] != "_":
                return Name(_renamed(module, "evenflame", "torch"), name)
    return None


def is_pytorchs(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def counterpart(module: str, name: str) -> Any:
    """What evenflame has where PyTorch has `module.name`."""
    if found := _FOUND_AT.get(Name(module, name)):
        return found
    home, attribute = _BINDINGS.get(module, module), name
    if module.startswith("torch._C."):
        attribute = {"log_sigmoid": "logsigmoid"}.get(name, name).removeprefix(home.removeprefix("torch.") + "_")
    home = _renamed(home, "torch", "evenflame")
    # A class may live in another file of the same package here. Under the alias, `torch` has further names.
    places = [home, home.rpartition(".")[0]] if home.count(".") > 1 else [home]
    if getattr(sys.modules.get("torch"), "Tensor", None) is Tensor:
        places.append(module)
    for place in places:
        with contextlib.suppress(ImportError, AttributeError):
            return functools.reduce(getattr, attribute.split("."), importlib.import_module(place))
    raise CheckpointError(f"the file needs {module}.{name}, which evenflame does not have.")
