"""See into ordinary Python objects, and copy them, without running any of their code."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.weak import WeakKeys
from evenflame._core import devices
from evenflame._core.pytree import PLAIN_TYPES

VALUE_TYPES = frozenset(
    (*PLAIN_TYPES, bytes, complex, range, type(...), type(NotImplemented), devices.memory_format, devices.layout)
)
"""Immutable, and holding nothing that could change."""
CONTAINERS = (dict, collections.OrderedDict, list, tuple, set, frozenset, types.SimpleNamespace)
"""The classes written in C whose whole state we can read."""
_NAMED_THINGS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
_ABSENT = object()


def is_native(cls: type) -> bool:
    """Whether it is written in C, and so may hold state that we cannot see."""
    natives = (types.MethodDescriptorType, types.WrapperDescriptorType)
    return any(isinstance(x, natives) and x.__objclass__ is cls for x in vars(cls).values())


def is_value(x: object) -> bool:
    return type(x) in VALUE_TYPES or isinstance(x, np.number | np.bool_)


def goes_by_identity(x: object) -> bool:
    """Whether it is a class, a function or the like, which nobody copies."""
    return isinstance(x, _NAMED_THINGS) or type(x) is object


class Layout(NamedTuple):
    """Where the objects of one class keep their state."""

    base: type
    """One of `CONTAINERS`, or `object`."""
    slots: tuple[Any, ...]
    has_dict: bool

    def parts(self, x: Any) -> tuple[tuple[str, ...], list[Any]]:
        """The names of its attributes, and all that it holds: its items, its slots, and those attributes' values."""
        base: Any = self.base
        if base is object or base is types.SimpleNamespace:
            held = []
        elif issubclass(base, dict):
            held = [part for pair in base.items(x) for part in pair]
        else:
            held = list(base.__iter__(x))
        if self.slots:
            held += [_slot_value(slot, x) for slot in self.slots]
        if not self.has_dict:
            return (), held
        attributes = object.__getattribute__(x, "__dict__")
        held += attributes.values()
        return tuple(attributes), held

    def build(self, kind: type, names: Sequence[str], held: Sequence[Any]) -> Any:
        """An object whose `parts` are these."""
        base: Any = self.base
        count = len(held) - len(names) - len(self.slots)
        made: Any
        if base is tuple or base is frozenset:
            made = base.__new__(kind, held[:count])
        else:
            made = base.__new__(kind)
            self._fill(made, held[:count])
        for slot, value in zip(self.slots, held[count:], strict=False):
            if value is not _ABSENT:
                slot.__set__(made, value)
        if names:
            object.__getattribute__(made, "__dict__").update(zip(names, held[-len(names) :], strict=True))
        return made

    def _fill(self, made: Any, items: Sequence[Any]) -> None:
        if issubclass(self.base, dict):
            for key, value in zip(items[::2], items[1::2], strict=True):
                self.base.__setitem__(made, key, value)
        elif self.base is list:
            list.extend(made, items)
        elif self.base is set:
            set.update(made, items)


def _slot_value(slot: Any, x: object) -> Any:
    try:
        return slot.__get__(x)
    except AttributeError:
        return _ABSENT


_layouts: WeakKeys[type, tuple[Layout | None]] = WeakKeys()


def layout_of(kind: type) -> Layout | None:
    """None if some of the class is written in C."""
    return (_layouts.get(kind) or _layouts.setdefault(kind, (_find_layout(kind),)))[0]


def _find_layout(kind: type) -> Layout | None:
    natives = [cls for cls in kind.__mro__[:-1] if is_native(cls)]
    if collections.defaultdict in natives:
        natives.remove(collections.defaultdict)  # It is a dict with one slot, its factory.
    if any(cls not in CONTAINERS for cls in natives):
        return None
    own: Iterable[type] = (cls for cls in kind.__mro__[:-1] if cls not in natives)
    slots = tuple(x for cls in own for x in vars(cls).values() if type(x) is types.MemberDescriptorType)
    return Layout(natives[0] if natives else object, slots, kind.__dictoffset__ != 0)
