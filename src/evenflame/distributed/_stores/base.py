"""What a store can do. Each kind differs only in how a request reaches the `Table` that holds the keys."""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from datetime import timedelta

from evenflame.distributed._errors import DistStoreError
from evenflame.distributed._sockets import attempts

DEFAULT_TIMEOUT = timedelta(minutes=5)


class Table:
    """Keys and values. Each request is atomic, and none waits."""

    WRITES = (b"set", b"append", b"add", b"compare_set", b"delete")

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._lock = threading.Lock()

    def answer(self, request: Sequence[bytes]) -> list[bytes]:
        """An empty reply says that the key is missing, or for `add` that it holds no number."""
        with self._lock:
            values = self._values
            match request:
                case [b"get", key]:
                    return [values[key]] if key in values else []
                case [b"has", key]:
                    return [key] if key in values else []
                case [b"delete", key]:
                    return [] if values.pop(key, None) is None else [key]
                case [b"keys", prefix]:
                    return [key.removeprefix(prefix) for key in values if key.startswith(prefix)]
                case [b"set", key, value]:
                    values[key] = value
                    return []
                case [b"append", key, value]:
                    values[key] = values.get(key, b"") + value
                    return []
                case [b"add", key, amount]:
                    try:
                        values[key] = b"%d" % (int(values.get(key, b"0")) + int(amount))
                    except ValueError:
                        return []
                    return [values[key]]
                case [b"compare_set", key, expected, desired]:
                    if values.get(key, b"") == expected:
                        values[key] = desired
                    return [values.get(key, expected)]
        raise EOFError("the request is not one that a store knows")


def _encoded(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes | bytearray):
        raise TypeError(f"a store's keys and values are strings or bytes, but got {type(text).__name__}.")
    return text.encode() if isinstance(text, str) else bytes(text)


class Store:
    """Byte strings by key, shared among processes. Reading a key waits until it is set, for at most `timeout`."""

    __module__ = "evenflame.distributed"

    _timeout = DEFAULT_TIMEOUT

    def _ask(self, verb: bytes, key: bytes, *arguments: bytes) -> list[bytes]:
        raise NotImplementedError("Store is a base class. Use TCPStore, FileStore or HashStore.")

    @property
    def timeout(self) -> timedelta:
        return self._timeout

    def set_timeout(self, timeout: timedelta) -> None:
        """Set how long `get` and `wait` wait."""
        if not isinstance(timeout, timedelta):
            raise TypeError(f"timeout must be a datetime.timedelta, but got {timeout!r}.")
        self._timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        """Store `value` under `key`, in place of any earlier one."""
        self._ask(b"set", _encoded(key), _encoded(value))

    def get(self, key: str) -> bytes:
        """Return the value of `key`, once it has one."""
        for _ in attempts(self._timeout.total_seconds()):
            if found := self._ask(b"get", _encoded(key)):
                return found[0]
        raise DistStoreError(f"timed out after {self._timeout.total_seconds():g} s, waiting for the key {key!r}.")

    def append(self, key: str, value: str | bytes) -> None:
        """Add `value` to the end of the key's."""
        self._ask(b"append", _encoded(key), _encoded(value))

    def add(self, key: str, amount: int) -> int:
        """Add to a counter, which starts at zero, and return its new value."""
        if not (total := self._ask(b"add", _encoded(key), b"%d" % operator.index(amount))):
            raise ValueError(f"add: the key {key!r} does not hold an integer.")
        return int(total[0])

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> bytes:
        """Set the key only if it holds `expected_value`, which is "" for a new key. Return what it then holds."""
        return self._ask(b"compare_set", _encoded(key), _encoded(expected_value), _encoded(desired_value))[0]

    def delete_key(self, key: str) -> bool:
        """Remove the key, and return whether it was there."""
        return bool(self._ask(b"delete", _encoded(key)))

    def check(self, keys: Sequence[str]) -> bool:
        """Return whether all of the keys are set, without waiting."""
        return all(self._ask(b"has", _encoded(key)) for key in keys)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Wait until all of the keys are set."""
        seconds, missing = (timeout or self._timeout).total_seconds(), list(keys)
        for _ in attempts(seconds):
            if not (missing := [key for key in missing if not self.check([key])]):
                return
        raise DistStoreError(f"timed out after {seconds:g} s, waiting for the keys {missing}.")

    def list_keys(self) -> list[str]:
        """Return every key that is set."""
        return [key.decode() for key in self._ask(b"keys", b"")]

    def num_keys(self) -> int:
        """Return how many keys are set."""
        return len(self._ask(b"keys", b""))

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        """Return the value of each key."""
        return [self.get(key) for key in keys]

    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        """Set each key to its value."""
        for key, value in list(zip(keys, values, strict=True)):
            self.set(key, value)

    def has_extended_api(self) -> bool:
        """Return True: `append`, `multi_get` and `multi_set` work."""
        return True


class HashStore(Store):
    """A store for the threads of one process."""

    __module__ = "evenflame.distributed"

    def __init__(self) -> None:
        self._table = Table()

    def _ask(self, *request: bytes) -> list[bytes]:
        return self._table.answer(request)


class PrefixStore(Store):
    """The keys of `store` that start with `prefix` and a slash, as a store of their own."""

    __module__ = "evenflame.distributed"

    def __init__(self, prefix: str, store: Store) -> None:
        self._prefix, self.underlying_store, self._timeout = _encoded(prefix) + b"/", store, store.timeout

    def _ask(self, verb: bytes, key: bytes, *arguments: bytes) -> list[bytes]:
        return self.underlying_store._ask(verb, self._prefix + key, *arguments)
