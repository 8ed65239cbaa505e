"""Under the alias, `pickle`, joblib and their kin write PyTorch's names, so that either framework reads the file.

A pickler names a class by its `__module__`, which is ours. So each object's reducer puts a stand-in in the place of
its class, and the stand-in is pickled as a lookup of PyTorch's name.
"""

from __future__ import annotations

import copyreg
from types import ModuleType
from typing import Any

from evenflame._core.graph import RemovableHandle
from evenflame._core.operator_object import Operator
from evenflame._core.version_string import TorchVersion
from evenflame._ops import return_types

_NAMESPACES = ("torch.nn", "torch.optim")
"""With `torch` itself, those whose objects have the same state in both frameworks."""


def _reduce(x: Any) -> Any:
    from evenflame.compat._plain_pickles import reduce_by_pytorchs_names  # It imports nn, which takes time.

    return reduce_by_pytorchs_names(x)


vars(_reduce)["writes_pytorchs_names"] = True


def register_classes(module: ModuleType, alias: str) -> None:
    if alias != "torch" and not f"{alias}.".startswith(tuple(f"{name}." for name in _NAMESPACES)):
        return
    for member in (*vars(module).values(), *vars(return_types).values(), Operator, RemovableHandle, TorchVersion):
        if isinstance(member, type) and member.__module__.partition(".")[0] == "evenflame":
            copyreg.pickle(member, _reduce)
