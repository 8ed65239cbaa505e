"""Tensors that are still on their way. A backward pass goes on meanwhile, so ranks need not keep step at each layer."""

from __future__ import annotations

import threading
from typing import Any

from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame.distributed._work import Steps, Work, limit_unfinished

_MOST_ON_THEIR_WAY = 32  # Each holds on to the memory that it sends.


class ArrivingStorage(Storage):
    """Whatever first needs its memory waits for the work that fills it."""

    def __init__(self, work: Work, filled: Storage) -> None:
        self.work, self.filled, self.size = work, filled, filled.size
        self.version, self.escaped, self.read_only, self.derived = 0, False, False, None

    def __getattr__(self, name: str) -> Any:
        if name not in ("owner", "address"):
            raise AttributeError(name)
        self.work.wait()
        self.owner, self.address = self.filled.owner, self.filled.address
        return getattr(self, name)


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
    return make_tensor(ArrivingStorage(work, x._storage), x._offset, x._type)


def unawaited(x: Tensor) -> tuple[Tensor, Work | None]:
    """The memory of `x` without waiting, and the work that must end before it is read."""
    if not isinstance(storage := x._storage, ArrivingStorage):
        return x, None
    return make_tensor(storage.filled, x._offset, x._type), storage.work


def cloned(x: Tensor) -> Tensor:
    """`x.clone()`, which is on its way for as long as `x` is."""
    memory, maker = unawaited(x)
    if maker is None:
        return x.clone()
    copy = ops.empty_like(memory)

    def steps() -> Steps:
        yield from maker._as_steps()
        copy.copy_(memory)

    return once_done(Work(maker._label, steps(), maker._timeout), copy)
