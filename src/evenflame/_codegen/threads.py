"""How many threads kernels use, and the memory that those threads share."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import numbers
import os
import threading
from collections.abc import Callable, Iterator

from evenflame._codegen.jit import keep_forever
from evenflame._codegen.platforms import cpu_quota
from evenflame._codegen.runtime import MAX_THREADS, POOL_BYTES


def usable_cores() -> int:
    """The cores that this process may run on, capped by its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


def _requested_threads() -> int:
    if text := os.environ.get("EVENFLAME_NUM_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
            raise RuntimeError(f"EVENFLAME_NUM_THREADS={text!r} must be a whole number from 1 to {MAX_THREADS}.")
        return int(text)
    # OpenMP's variable belongs to other libraries too, so a value that we cannot use is not our error.
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(outermost) if outermost.isdecimal() and int(outermost) else usable_cores(), MAX_THREADS)


class Pool:
    """Workers start in generated code, when a launch first has work for them."""

    __slots__ = ("address", "overrides", "threads")

    def __init__(self) -> None:
        self.threads = _requested_threads()
        self.overrides: dict[int, int] = {}
        """By the identity of a calling thread, the count that it uses instead of `threads`."""
        self.forget_workers()

    def forget_workers(self) -> None:
        memory = keep_forever(mmap.mmap(-1, POOL_BYTES, flags=mmap.MAP_PRIVATE))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(memory))


thread_count_listeners: list[Callable[[], None]] = []
"""A plan is right for any count, but may be cut to suit the one that it was made under."""

pool = Pool()
os.register_at_fork(after_in_child=pool.forget_workers)


def get_num_threads() -> int:
    """Return how many threads an operator may use."""
    return pool.threads


def set_num_threads(count: int, /) -> None:
    """Set how many threads an operator may use. No result depends on it.

    Example:
        >>> before = ef.get_num_threads()
        >>> ef.set_num_threads(2)
        >>> ef.get_num_threads()
        2
        >>> ef.set_num_threads(before)
    """
    if not isinstance(count, numbers.Integral) or not 1 <= count <= MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected a whole number from 1 to {MAX_THREADS}, but got {count!r}.")
    if count != pool.threads:
        pool.threads = int(count)
        for listener in thread_count_listeners:
            listener()


@contextlib.contextmanager
def threads_for_this_thread(count: int) -> Iterator[None]:
    """Share the launches that this thread makes among `count` threads. 0 leaves the process's count."""
    if count:
        pool.overrides[threading.get_ident()] = count
    try:
        yield
    finally:
        pool.overrides.pop(threading.get_ident(), None)
