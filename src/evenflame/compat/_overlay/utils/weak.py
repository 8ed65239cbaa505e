"""Weak dictionaries of tensors, whose `==` does not say whether two keys are the same."""

import weakref
from collections.abc import Iterator, MutableMapping
from typing import Any


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    def __init__(self, dict: Any = None) -> None:
        self._entries: Any = {}
        self.update(dict or {})

    def __setitem__(self, key: Any, value: Any) -> None:
        entries, number = self._entries, id(key)
        entries[number] = weakref.ref(key, lambda _: entries.pop(number, None)), value

    def __getitem__(self, key: Any) -> Any:
        return self._entries[id(key)][1]

    def __delitem__(self, key: Any) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[Any]:
        return (key for reference, _ in list(self._entries.values()) if (key := reference()) is not None)

    def __len__(self) -> int:
        return len(self._entries)


WeakTensorKeyDictionary = WeakIdKeyDictionary
