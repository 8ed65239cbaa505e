"""Notice any change to some Python objects, by the identity of what they hold."""

from __future__ import annotations

import array
import gc
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from operator import is_
from typing import Any

from evenflame._codegen.cpython_layouts import DICT_VERSION, HEADER_WORDS, slot_position
from evenflame._compiler.guards.heap_reads import heap_reads
from evenflame._core.tensor import Tensor

_CLASS_OFFSET = 8 * (HEADER_WORDS - 1)
_ABSENT = object()
_END_OF_ITEMS = [_ABSENT]


def _addresses(places: Iterable[tuple[Any, int]]) -> bytes:
    """Of a word in each object, which the caller must keep alive."""
    return array.array("Q", sorted({id(x) + offset for x, offset in places})).tobytes()


class Snapshot:
    """Say what to watch, and `take` it. Everything that was seen is kept alive, so identity cannot deceive."""

    def __init__(self) -> None:
        self._objects: list[Any] = []
        self._ordered: list[Any] = []
        self._whole: list[dict[Any, Any]] = []
        self._keyed: list[dict[Any, Any]] = []
        self._sized: list[dict[Any, Any]] = []
        self._scopes: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._fields: list[tuple[Any, int]] = []
        self._field_values: list[Any] = []
        self.generation = 0
        """Grows whenever `holds` finds that some entry of a watched dict may have changed, even one not watched."""

    def watch(self, x: Any) -> None:
        """Its slots or its items."""
        if type(x) in (dict, OrderedDict) and not x:
            self.watch_size(x)
        elif type(x) is dict:
            self._whole.append(x)
            self.watch_keys(x)
        else:
            self._objects += (x, _END_OF_ITEMS) if isinstance(x, dict | list | set) else (x,)
            self._ordered += [x] if isinstance(x, dict) else []  # Reordering one gives it no new version.

    def watch_fields(self, x: Any, names: Sequence[str] = ()) -> None:
        """Its class, and if it is a tensor, these of its slots."""
        self._fields += [(x, _CLASS_OFFSET), *((x, 8 * slot_position(Tensor, name)) for name in names)]
        self._field_values += [type(x), *(vars(Tensor)[name].__get__(x) for name in names)]

    def watch_keys(self, x: dict[Any, Any]) -> None:
        self.watch_size(x)
        self._keyed += [x] if x else []

    def watch_size(self, x: dict[Any, Any]) -> None:
        self._sized.append(x)

    def watch_entries(self, scope: dict[str, Any], names: list[str]) -> None:
        self._scopes += [scope] * len(names)
        self._names += names

    def take(self) -> None:
        dicts = [*self._whole, *self._sized, *self._scopes]
        self._refer_to, self._words_at = heap_reads()
        self._version_addresses = _addresses((x, 8 * DICT_VERSION) for x in dicts) if DICT_VERSION else b""
        self._field_addresses = _addresses(self._fields)
        self._versions, self._pointers = self._words_at(self._version_addresses), self._words_at(self._field_addresses)
        self._holders, self._held = tuple(self._objects), tuple(gc.get_referents(*self._objects))
        self._keys, self._entries, self._shapes = self._read_keys(), self._read_entries(), self._read_shapes()

    def _read_keys(self) -> list[Any]:
        return [*chain.from_iterable(self._ordered)]

    def _read_entries(self) -> list[Any]:
        entries = map(dict.get, self._scopes, self._names, repeat(_ABSENT))
        return [*entries, *gc.get_referents(*self._whole), *chain.from_iterable(self._keyed)]

    def _read_shapes(self) -> list[int]:
        return [*map(dict.__len__, self._sized)]

    def holds(self) -> bool:
        if not self._refer_to(self._holders, self._held) or self._words_at(self._field_addresses) != self._pointers:
            return False
        if self._ordered and not _are_same(self._read_keys(), self._keys):
            return False
        versions = self._words_at(self._version_addresses)
        if versions != self._versions or not DICT_VERSION:
            if self._read_shapes() != self._shapes or not _are_same(self._read_entries(), self._entries):
                return False
            self._versions = versions
            self.generation += 1
        return True


def _are_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))
