"""Tensors that are still on their way. A backward pass goes on meanwhile, so ranks need not keep step at each layer."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from evenflame._codegen.weak import WeakKeys
from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame.distributed._work import Steps, Work, limit_unfinished

_MOST_ON_THEIR_WAY = 32  # Each holds on to the memory that it sends.

Filler = Callable[[], tuple[object, int]]
"""Waits for a storage's bytes, and returns their owner and address."""

_fillers: WeakKeys[Storage, Filler | None] = WeakKeys()


class AbsentStorage(Storage):
    """A storage has this class for as long as it lacks its memory. Whatever first needs that calls its filler."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in ("owner", "address"):
            raise AttributeError(name)
        if (filler := _fillers.get(self)) is not None:
            memory = filler()
            if _fillers.get(self) is filler:  # Otherwise another thread was quicker, and may have written to it.
                (self.owner, self.address), _fillers[self] = memory, None
                if type(self) is AbsentStorage:
                    self.__class__ = Storage  # type: ignore[assignment]
        return object.__getattribute__(self, name)


def make_absent(storage: Storage, filler: Filler) -> Storage:
    """Take away a storage's memory, if it has any, until `filler` is called for it."""
    was_absent, _fillers[storage] = filler_of(storage) is not None, filler
    if not was_absent:
        storage.__class__ = AbsentStorage
        del storage.owner, storage.address
    return storage


def absent_like(x: Tensor, filler: Filler) -> Tensor:
    return make_tensor(make_absent(Storage(x._storage.size, (None, 0)), filler), x._offset, x._type)


def filler_of(storage: Storage) -> Filler | None:
    return _fillers.get(storage) if isinstance(storage, AbsentStorage) else None


@dataclass(slots=True)
class Arrival:
    """The filler for memory that some work is writing."""

    work: Work
    filled: Storage

    def __call__(self) -> tuple[object, int]:
        self.work.wait()
        return self.filled.owner, self.filled.address


class _Background(threading.local):
    """Inside `with background:`, the caller vouches that nothing will overwrite what is sent."""

    is_entered = False

    def __enter__(self) -> None:
        self.is_entered = True

    def __exit__(self, *exception: object) -> None:
        self.is_entered = False


background = _Background()


def can_wait() -> bool:
    """Whether what starts now has until the end of a backward pass to arrive."""
    return background.is_entered and modes.stack.tracer is None and modes.after_backward is not None


def once_done(work: Work, x: Tensor) -> Tensor:
    """`x`, which `work` fills."""
    if work._awaited is None or modes.after_backward is None or not can_wait():
        work.wait()
        return x
    modes.after_backward.append(work.wait)
    limit_unfinished(_MOST_ON_THEIR_WAY)
    return absent_like(x, Arrival(work, x._storage))


def unawaited(x: Tensor) -> tuple[Tensor, Work | None]:
    """The memory of `x` without waiting, and the work that must end before it is read."""
    if not isinstance(arrival := filler_of(x._storage), Arrival):
        return x, None
    return make_tensor(arrival.filled, x._offset, x._type), arrival.work


def after(makers: Iterable[Work], then: Callable[[], object]) -> Work:
    """The work of calling `then` once all of `makers` are done. There must be at least one."""
    first, *_ = makers = list(makers)

    def steps() -> Steps:
        for maker in makers:
            yield from maker._as_steps()
        then()

    return Work(first._label, steps(), first._timeout)


def cloned(x: Tensor) -> Tensor:
    """`x.clone()`, which is on its way for as long as `x` is."""
    memory, maker = unawaited(x)
    if maker is None:
        return x.clone()
    copy = ops.empty_like(memory)
    return once_done(after([maker], lambda: copy.copy_(memory)), copy)
