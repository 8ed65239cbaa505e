"""Files name classes and functions as PyTorch does, so that either framework can read them."""

from __future__ import annotations

import functools
import importlib
import sys
from dataclasses import dataclass
from typing import Any, NoReturn

from evenflame._core import dtypes
from evenflame._ops.conversion import SHORT_NAMES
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

_PYTORCH_HOMES = {
    f"evenflame.nn.modules.{ours}": f"evenflame.nn.modules.{theirs}"
    for ours, theirs in {"_attention": "activation", "_softmax": "activation", "_rnn_cells": "rnn"}.items()
}


def _renamed(module: str, old: str, new: str) -> str:
    root, dot, rest = module.partition(".")
    return new + dot + rest if root == old else module


def stored_name(x: Any, name: str) -> Name | None:
    """PyTorch's name for one of our classes or functions, found through a public module that holds it."""
    home = getattr(x, "__module__", None) or ""
    if home.partition(".")[0] != "evenflame":
        return None
    for module in (_PYTORCH_HOMES.get(home, home).partition("._")[0], "evenflame", "evenflame.nn.functional"):
        if getattr(sys.modules.get(module), name, None) is x:
            return Name(_renamed(module, "evenflame", "torch"), name)
    return None


def is_pytorchs(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def counterpart(module: str, name: str) -> Any:
    """What evenflame has where PyTorch has `module.name`."""
    module = {"torch._C._nn": "torch.nn.functional"}.get(module, module)
    try:
        return functools.reduce(
            getattr, name.split("."), importlib.import_module(_renamed(module, "torch", "evenflame"))
        )
    except (ImportError, AttributeError):
        raise CheckpointError(f"the file needs {module}.{name}, which evenflame does not have.") from None
