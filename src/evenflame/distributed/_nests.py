"""Tensors inside tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

from evenflame._core.tensor import Tensor


def map_tensors(change: Callable[[Tensor], Any], x: Any) -> Any:
    if isinstance(x, Tensor):
        return change(x)
    if isinstance(x, (tuple, list)):
        items = [map_tensors(change, item) for item in x]
        return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)
    if isinstance(x, MutableMapping):
        changed = copy.copy(x)
        for key, item in x.items():
            changed[key] = map_tensors(change, item)
        return changed
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        twin = copy.copy(x)
        for field in dataclasses.fields(x):
            object.__setattr__(twin, field.name, map_tensors(change, getattr(x, field.name)))
        return twin
    return x


def tensors_in(x: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, x)
    return found
