"""Fork safety: stand-ins for what would hang a child process that was forked while another thread held a lock."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from evenflame._codegen.weak import WeakSet

_Result = TypeVar("_Result")


class cached_property(Generic[_Result]):
    """Python 3.11's own holds one lock for all instances. With this one, racing threads may each compute the value."""

    def __init__(self, compute: Callable[[Any], _Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Result:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


_locks: WeakSet[Any] = WeakSet()


def Lock() -> threading.RLock:
    """A lock that is free again in a child. Use it only where half-done work leaves nothing worse than a cache miss.

    It is Python's own, so Ctrl-C cannot leak it from a `with` block, and reentrant, so a signal handler cannot hang.
    """
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_locks() -> None:
    for lock in _locks:
        if not lock._is_owned():  # The thread that forked goes on, and will release its own.
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_locks)
