"""The bytes behind tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from evenflame._codegen.heap import allocate
from evenflame._codegen.weak import WeakSet

if TYPE_CHECKING:
    from evenflame._core.interpreters import LazyTracer

lazy_readers: dict[object, Callable[[Storage], None]] = {}
"""For each compiled call in progress, what to tell of a write, so that it first does the reads that it has put off."""


class VersionCounter:
    """Counts the writes that autograd should notice. `.data` has its own, which is how it evades them."""

    __slots__ = ("version", "duals")

    def __init__(self) -> None:
        self.version = 0
        self.duals: dict[Any, Any] | None = None
        """The tangents of the tensors that share this counter, for each level of forward mode."""


class Contents:
    """Stands for a storage's bytes from one write to the next."""


class _Count:
    value = 0


changes = _Count()
"""Grows whenever some `Contents` is over, so that while it stays the same, no constant anywhere has changed."""


class Storage(VersionCounter):
    """Memory shared by a tensor and its views. It is also their version counter, which saves an object."""

    __slots__ = ("owner", "address", "size", "escaped", "read_only", "derived", "__weakref__")

    unset_byte: ClassVar[int | None] = None
    """While a run is recorded, what a storage grows by is filled with this, so that its use can be noticed."""

    def __init__(self, size: int, memory: tuple[object, int] | None = None) -> None:
        self.owner, self.address = memory or allocate(size)
        self.size, self.version, self.duals = size, 0, None
        self.escaped = False
        """Code that we cannot see holds the address, so the bytes may change at any time."""
        self.read_only = False
        self.derived: dict[Hashable, Any] | None = None
        """What was made from the present bytes, such as packed weights. Every write drops it."""

    @staticmethod
    def borrowed(owner: object, address: int, size: int, *, read_only: bool = False) -> Storage:
        storage = Storage(size, (owner, address))
        storage.escaped, storage.read_only = True, read_only
        return storage

    def _finish_lazy_reads(self) -> None:
        for before_write in list(lazy_readers.values()):
            before_write(self)

    def escape(self) -> None:
        if lazy_readers:
            self._finish_lazy_reads()
        self.escaped = True
        self.drop_derived()
        _escaped_by_address.discard(self)

    def check_is_whole(self) -> None:
        """Raise if this only stands for memory, so that a plain tensor cannot be bound to it."""

    def escape_address(self) -> None:
        """Only the address is handed out, as a number. No array keeps it, so the storage can still grow."""
        may_move = self._can_move()
        self.escape()
        if may_move:
            _escaped_by_address.add(self)

    def _can_move(self) -> bool:
        return not self.escaped or self in _escaped_by_address

    def may_overlap(self, other: Storage) -> bool:
        """Two storages can share bytes only if both have escaped, as when they are made from one NumPy array."""
        if self is other or not (self.escaped and other.escaped):
            return self is other
        return -other.size < other.address - self.address < self.size

    def check_writable(self) -> None:
        if self.read_only:
            raise RuntimeError("cannot write to a tensor that shares read-only memory. Write to a clone() of it.")

    def mark_written(self, counter: VersionCounter | None = None) -> None:
        """Call this before anything writes the bytes, so that an interrupt can only invalidate too much.

        `counter` is that of the tensor through which they are written, if autograd should notice.
        """
        if self.read_only:
            self.check_writable()
        if lazy_readers:
            self._finish_lazy_reads()
        if self.derived is not None:
            self.drop_derived()
        if counter is not None:
            counter.version += 1

    def finish_write(self) -> None:
        """Drop what another thread or a signal handler derived from the bytes while they were being written."""
        if self.derived is not None:
            self.drop_derived()

    def drop_derived(self) -> None:
        # No call comes between the two steps, so neither can an interrupt.
        derived, self.derived = self.derived, None
        if derived and Contents in derived:
            changes.value += 1

    def contents(self) -> Contents:
        """What stands for the present bytes. Memory that has escaped has new contents each time that it is asked."""
        if self.escaped:
            return Contents()
        if (derived := self.derived) is None:
            derived = self.derived = {}
        return derived.get(Contents) or derived.setdefault(Contents, Contents())

    def grow(self, size: int) -> None:
        if size <= self.size:
            return
        if not self._can_move():
            raise RuntimeError(f"cannot grow a storage from {self.size} to {size} bytes: NumPy or others share it.")
        owner, address = allocate(size) if self.address else (None, 0)
        if address:
            ctypes.memmove(address, self.address, self.size)
            if self.unset_byte is not None:
                ctypes.memset(address + self.size, self.unset_byte, size - self.size)
        self.owner, self.address, self.size = owner, address, size

    def derive(self, key: Hashable, size: int, fill: Callable[[int], None]) -> tuple[object, int]:
        """The owner and address of what `fill` makes from these bytes.

        It is kept from the second request on: weights in training change between requests, and
        keeping theirs would only double their memory.
        """
        if self.derived is None:
            self.derived = {}
        known = self.derived
        if (memory := known.get(key)) is None:
            memory = allocate(size)
            fill(memory[1])
            if not self.escaped:
                known[key] = memory if key in known else None
        return memory

    def as_bytes(self) -> np.ndarray:
        """A view for our own use, which keeps the memory alive. It does not count as an escape."""
        return np.asarray(_Exposed(self))


class Pending(Storage):
    """A storage that gets its memory from `source` when that is first asked for."""

    __slots__ = ("source",)
    source: LazyTracer | None

    def __getattr__(self, name: str) -> Any:
        if name not in ("owner", "address"):
            raise AttributeError(name)
        if self.source is not None:
            self.source.settle(self)
        try:
            return object.__getattribute__(self, name)
        except AttributeError:
            raise RuntimeError("this tensor has no values: the compiled call that was to make it failed.") from None


_escaped_by_address: WeakSet[Storage] = WeakSet()


class _Exposed:
    def __init__(self, storage: Storage) -> None:
        self.owner = storage.owner
        data = storage.address, storage.read_only
        self.__array_interface__ = {"shape": (storage.size,), "typestr": "|u1", "data": data, "version": 3}
