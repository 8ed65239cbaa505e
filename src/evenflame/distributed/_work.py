"""Operations in flight. Waiting for any of them moves them all along, so no order of waits can deadlock."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from datetime import timedelta
from typing import Any, NamedTuple

from evenflame.distributed._errors import DistError, name_ranks
from evenflame.distributed._job import failure, is_joined, post
from evenflame.distributed._unrecorded import unrecorded
from evenflame.futures import Future

_SECONDS_BEFORE_YIELDING = 0.0001
_SECONDS_AWAKE_FOR_ARRIVALS = 0.002
_SECONDS_AWAKE_FOR_TRANSFERS = 1.0  # A transfer advances only while both ends are inside MPI.
_LONGEST_NAP = 0.01


class Awaited(NamedTuple):
    """What an operation yields whenever it must wait."""

    ranks: Iterable[int]
    have_arrived: bool
    may_go_on: Callable[[], bool]
    """Asking this costs much less than resuming the operation only to find that it must wait again."""


Steps = Generator[Awaited, None, None]
_UNSTARTED = Awaited((), False, lambda: True)


_lock = threading.RLock()
_abandoned: list[Work | Steps] = []  # MPI may still write to their memory.
_shared_queue: list[Work] = []


class _Unfinished(threading.local):
    """The program's threads share one queue, so that any of them may wait for what another has started."""

    queue = _shared_queue


_unfinished = _Unfinished()


def keep_work_apart() -> None:
    """For a helper thread: it moves only its own operations along, and no other thread moves those."""
    _unfinished.queue = []


class Work:
    """A handle on an operation that was started with `async_op=True`, `isend` or `irecv`."""

    __module__ = "evenflame.distributed"

    def __init__(self, label: str, steps: Steps, timeout: timedelta, results: Any = ()) -> None:
        self._label, self._steps, self._timeout, self._results = label, steps, timeout, results
        self._awaited: Awaited | None = _UNSTARTED
        self._error: Exception | None = None
        with _lock:
            _unfinished.queue.append(self)
        _advance_all(flushes=False)

    def _advance(self) -> None:
        # A step that needs a tensor which is still arriving waits in turn, and so comes back here.
        if self._awaited is None or self._steps.gi_running:  # type: ignore[attr-defined]
            return
        try:
            if self._awaited.may_go_on():
                with unrecorded():
                    self._awaited = next(self._steps, None)
        except Exception as error:
            self._awaited, self._error = None, error

    def _as_steps(self) -> Steps:
        """For other work that depends on this."""
        while (awaited := self._awaited) is not None:
            yield Awaited(awaited.ranks, awaited.have_arrived, lambda: self._awaited is not awaited)
        self.wait()

    def is_completed(self) -> bool:
        """Return whether the operation has ended, without waiting."""
        _advance_all()
        return self._awaited is None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Wait until the operation has ended, and raise its error if it had one."""
        limit, started = (timeout or self._timeout).total_seconds(), time.monotonic()
        changed, before = started, None
        while (awaited := self._awaited) is not None:
            now, (ranks, have_arrived, _) = time.monotonic(), awaited
            if have_arrived is not before:
                changed, before = now, have_arrived
            if (reason := failure()) is not None:
                self._abandon(DistError(f"{self._label} cannot finish: {reason}."))
            elif now - started > limit:
                self._abandon(DistError(f"{self._label} timed out after {limit:g} s, waiting for {name_ranks(ranks)}."))
            elif now - changed > (_SECONDS_AWAKE_FOR_TRANSFERS if have_arrived else _SECONDS_AWAKE_FOR_ARRIVALS):
                time.sleep(min((now - changed) / 32, _LONGEST_NAP))
            elif now - changed > _SECONDS_BEFORE_YIELDING:
                os.sched_yield()
            _advance_all()
        if self._error is not None:
            raise self._error
        return True

    def _abandon(self, error: Exception) -> None:
        with _lock:
            self._awaited, self._error = None, error
            _abandoned.append(self)

    def is_success(self) -> bool:
        """Return whether no error has occurred."""
        return self._error is None

    def exception(self) -> Exception | None:
        """Return the operation's error, if it had one."""
        return self._error

    def result(self) -> list[Any]:
        """Wait, and return the tensors that were written."""
        self.wait()
        return list(self._results)

    def get_future(self) -> Future[list[Any]]:
        """Return a future of `result()`."""
        future = Future[list[Any]]()

        # Callbacks may start collectives, so they run only where the program asks, which is alike on every rank.
        def complete(blocks: bool) -> None:
            if blocks or self.is_completed():
                future._complete_with(self.result)

        future._sources = [complete]
        return future


def finish(label: str, steps: Steps, timeout: timedelta) -> None:
    """`Work(label, steps, timeout).wait()`, but quicker if the other ranks are there already.

    The last rank to come holds up all the rest, so its time is what a collective costs.
    """
    if not is_joined() or failure() is not None:
        Work(label, steps, timeout).wait()
        return
    mail, deadline = post(), time.monotonic() + _SECONDS_BEFORE_YIELDING
    mail.advance()
    try:
        for awaited in steps:
            while not awaited.may_go_on():
                if time.monotonic() > deadline:
                    Work(label, steps, timeout).wait()
                    return
                mail.advance()
    except KeyboardInterrupt:
        _abandoned.append(steps)
        raise


def _advance_all(flushes: bool = True) -> None:
    with _lock:
        if is_joined() and failure() is None:
            post().advance(flushes)
        for work in (queue := _unfinished.queue)[:]:
            work._advance()
            if work._awaited is None and work in queue:
                queue.remove(work)


def limit_unfinished(most: int) -> None:
    while len(_unfinished.queue) > most:
        _unfinished.queue[0].wait()
