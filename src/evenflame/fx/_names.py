"""Names for a graph's nodes, and for what its source refers to."""

from __future__ import annotations

import builtins
import keyword
import re
from typing import Any

_RESERVED = frozenset([*keyword.kwlist, *vars(builtins), "self", "torch", "inf", "nan"])


def is_plain_name(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def qualified_name(function: Any) -> str:
    """Our own functions are named as PyTorch's are, since generated source calls this package `torch`."""
    if isinstance(path := getattr(function, "path", None), str):
        return path.replace("evenflame", "torch", 1).replace(":", ".")
    name, module = getattr(function, "__name__", type(function).__name__), getattr(function, "__module__", None)
    return name if module in (None, "builtins") else f"{'operator' if module == '_operator' else module}.{name}"


def name_for_target(target: Any) -> str:
    name = target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)
    if name.startswith("__") and name.endswith("__"):
        name = name[2:-2]
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Namespace:
    """Gives out distinct identifiers that shadow nothing."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last_numbers: dict[str, int] = {}

    def reserve(self, name: str) -> None:
        self._taken.add(name)

    def fresh(self, wanted: str) -> str:
        name = re.sub(r"[^0-9a-zA-Z_]+", "_", wanted) or "_unnamed"
        name = f"_{name}" if name[0].isdigit() else name
        if name in self._taken or name in _RESERVED:
            numbered = re.fullmatch(r"(.+)_(\d+)", name)
            stem, number = (numbered[1], int(numbered[2])) if numbered else (name, self._last_numbers.get(name, 0))
            while name in self._taken or name in _RESERVED:
                number += 1
                name = f"{stem}_{number}"
            self._last_numbers[stem] = number
        self._taken.add(name)
        return name
