"""Weak collections that run no Python code when an object dies.

Those of the `weakref` module do, and so does every `__del__`. Python delivers a pending Ctrl-C to whatever Python
code runs next, and an exception in a finalizer is printed and lost. Here each callback is a method written in C.
"""

from __future__ import annotations

import functools
import operator
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

_FEWEST_SWEPT = 256


class WeakSet(Generic[_Key]):
    def __init__(self) -> None:
        self._references: set[weakref.ref[_Key]] = set()

    def add(self, item: _Key) -> None:
        self._references.add(weakref.ref(item, self._references.discard))

    def discard(self, item: _Key) -> None:
        self._references.discard(weakref.ref(item))

    def __contains__(self, item: _Key) -> bool:
        return weakref.ref(item) in self._references

    def __iter__(self) -> Iterator[_Key]:
        return iter([item for reference in self._references.copy() if (item := reference()) is not None])


class _Table(dict):
    """Unlike a plain dict, it can be referred to weakly."""


class WeakKeys(Generic[_Key, _Value]):
    """A value is dropped as soon as its key dies."""

    def __init__(self) -> None:
        self._values: dict[weakref.ref[_Key], _Value] = _Table()
        # Through a proxy, or the table and its callbacks would be a cycle, and keep the values too long.
        self._forget = functools.partial(operator.delitem, weakref.proxy(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: _Key) -> _Value | None:
        return self._values.get(weakref.ref(key))

    def __getitem__(self, key: _Key) -> _Value:
        return self._values[weakref.ref(key)]

    def __setitem__(self, key: _Key, value: _Value) -> None:
        self._values[weakref.ref(key, self._forget)] = value

    def setdefault(self, key: _Key, default: _Value) -> _Value:
        return self._values.setdefault(weakref.ref(key, self._forget), default)


class WeakValues(Generic[_Key, _Value]):
    """The keys of dead values are swept out whenever the table has doubled."""

    def __init__(self) -> None:
        self.references: dict[_Key, weakref.ref[_Value]] = {}
        self.sweep_at = _FEWEST_SWEPT

    def get(self, key: _Key) -> _Value | None:
        reference = self.references.get(key)
        return None if reference is None else reference()

    def setdefault(self, key: _Key, default: _Value) -> _Value:
        if len(self.references) >= self.sweep_at:
            for old in list(self.references):
                _remove_dead_weakref(self.references, old)
            self.sweep_at = max(_FEWEST_SWEPT, 2 * len(self.references))
        # Each step is atomic, so that racing threads agree on one value.
        while (value := self.references.setdefault(key, weakref.ref(default))()) is None:
            _remove_dead_weakref(self.references, key)
        return value
