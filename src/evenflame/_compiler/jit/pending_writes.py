"""Make other threads see the writes that a session has logged and not yet run.

Every reader of a storage asks for its address. So while a write is pending, the storage's class is one whose
`address` first runs the log. Nothing else pays for this.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, cast

from evenflame._core.storage import Storage

_address = vars(Storage)["address"]
_waiting: dict[Storage, Callable[[Storage], None]] = {}


@functools.cache
def _guarded(kind: Any) -> type[Storage]:
    def address(storage: Storage) -> int:
        if (before_access := _waiting.get(storage)) is not None:
            before_access(storage)
        return _address.__get__(storage)

    members = {"__slots__": (), "address": property(address, _address.__set__), "unguarded": kind}
    return type(kind.__name__, (kind,), members)


def guard_address(storage: Storage, before_access: Callable[[Storage], None]) -> None:
    _waiting[storage] = before_access
    if not hasattr(type(storage), "unguarded"):
        storage.__class__ = _guarded(cast(Any, type(storage)))


def release_addresses(storages: Iterable[Storage]) -> None:
    for storage in storages:
        storage.__class__ = getattr(type(storage), "unguarded", type(storage))
        _waiting.pop(storage, None)
