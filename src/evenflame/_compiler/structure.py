"""Take nested arguments and results apart into tensors and a hashable description of the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from evenflame._core import devices, dtypes
from evenflame._core.tensor import Tensor

PLAIN_TYPES = (type(None), bool, int, float, str, dtypes.dtype, devices.device)
_DEEPEST, _WIDEST = 64, 1024


class Structure(NamedTuple):
    """`kind` is a class. `detail` is a plain value with its text, or a container's keys or field names."""

    kind: type
    detail: Any = None
    children: tuple[Structure, ...] = ()


TENSOR = Structure(Tensor)


class UnsupportedError(TypeError):
    pass


def flatten(x: Any, tensors: list[Tensor], depth: int = 0) -> Structure:
    """Describe `x`, and append its tensors to `tensors`."""
    if isinstance(x, Tensor):
        tensors.append(x)
        return TENSOR
    kind = type(x)
    if kind in PLAIN_TYPES:
        return Structure(kind, (x, repr(x)))  # The text tells 0.0 from -0.0.
    if depth > _DEEPEST:
        raise UnsupportedError(f"containers are nested more than {_DEEPEST} deep.")
    keys: Any = None
    if isinstance(x, dict):
        keys, items = tuple(flatten(key, [], depth + 1) for key in x), list(x.values())
    elif isinstance(x, tuple | list):
        items = list(x)
    elif dataclasses.is_dataclass(x):
        keys = tuple(field.name for field in dataclasses.fields(x))
        items = [getattr(x, name) for name in keys]
    else:
        raise UnsupportedError(
            f"a {kind.__name__} is not supported: only tensors, numbers, strings, and tuples, lists, dicts and "
            "dataclasses of them."
        )
    return Structure(kind, keys, tuple([flatten(item, tensors, depth + 1) for item in items]))


def rebuild(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    kind, detail, children = structure
    if kind is Tensor:
        return next(tensors)
    if kind in PLAIN_TYPES:
        return detail[0]
    items = [rebuild(child, tensors) for child in children]
    if issubclass(kind, dict):
        entries = dict(zip(keys_of(structure), items, strict=True))
        return kind(**entries) if dataclasses.is_dataclass(kind) else kind(entries)
    if issubclass(kind, tuple | list):
        return kind._make(items) if hasattr(kind, "_make") else kind(items)
    made: Any = object.__new__(kind)
    for name, item in zip(detail, items, strict=True):
        object.__setattr__(made, name, item)
    return made


def keys_of(structure: Structure) -> list[Any]:
    """What selects each child: a key, a field's name or a position."""
    if issubclass(structure.kind, dict):
        return [rebuild(key, iter(())) for key in structure.detail]
    return list(structure.detail or range(len(structure.children)))


def tensor_paths(structure: Structure, path: str) -> Iterator[str]:
    if structure.kind is Tensor:
        yield path
    elif structure.children:
        for key, child in zip(keys_of(structure), structure.children, strict=True):
            yield from tensor_paths(child, f"{path}_{key}" if path else str(key))


def tensors_in(x: Any, depth: int = 4) -> Iterator[Tensor]:
    """The tensors that are easily found in anything but a module or function."""
    if isinstance(x, Tensor):
        yield x
    elif depth and isinstance(x, tuple | list | dict):
        for item in islice(x.values() if isinstance(x, dict) else x, _WIDEST):
            yield from tensors_in(item, depth - 1)
    elif depth and not callable(x) and type(attributes := getattr(x, "__dict__", None)) is dict:
        yield from tensors_in(attributes, depth - 1)
