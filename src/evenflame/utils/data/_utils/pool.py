"""The loader's side of its workers."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import signal
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from evenflame.utils.data._utils.channel import Channel, pack
from evenflame.utils.data._utils.fetching import Fetcher
from evenflame.utils.data._utils.worker import Kind, work

_SECONDS_TO_STOP = 1.0


class _Watch:
    """Notices that waiting has become pointless."""

    def __init__(self, timeout: float) -> None:
        self.processes: list[Any] = []
        self.timeout, self.deadline = timeout, math.inf

    def check(self) -> None:
        for number, process in enumerate(self.processes):
            if (code := process.exitcode) is not None:
                cause = f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
                raise RuntimeError(f"DataLoader worker {number} (pid {process.pid}) exited unexpectedly, {cause}.")
        if time.monotonic() > self.deadline:
            raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds")


class WorkerPool:
    """Processes that stop when this is closed or dropped, or when any of them fails."""

    def __init__(
        self, fetcher: Fetcher, count: int, set_up: Callable[[int], Any] | None, context: Any, timeout: float
    ) -> None:
        self._watch, self._channels = _Watch(timeout), list[Channel]()
        self.close = weakref.finalize(self, _stop, os.getpid(), self._watch.processes, self._channels)
        for number in range(count):
            ours, theirs = socket.socketpair()
            with theirs:
                arguments = theirs, fetcher, number, count, set_up
                process = (context or multiprocessing).Process(target=work, args=arguments, daemon=True)
                self._channels.append(Channel(ours, self._watch.check))
                process.start()
            self._watch.processes.append(process)

    def __len__(self) -> int:
        return len(self._channels)

    def send(self, number: int, kind: Kind, value: Any) -> None:
        with self._talking_to(number) as channel:
            channel.send(pack((kind, value)))

    def receive(self, number: int) -> tuple[Kind, Any]:
        with self._talking_to(number) as channel:
            return channel.receive()

    @contextlib.contextmanager
    def _talking_to(self, number: int) -> Iterator[Channel]:
        if not self.close.alive:
            raise RuntimeError("the DataLoader's workers were stopped by an earlier error. Iterate over it afresh.")
        self._watch.deadline = time.monotonic() + (self._watch.timeout or math.inf)
        try:
            try:
                yield self._channels[number]
            except ConnectionError:
                self._watch.processes[number].join(_SECONDS_TO_STOP)
                self._watch.check()
                raise RuntimeError(f"DataLoader worker {number} exited unexpectedly.") from None
        except BaseException:
            self.close()  # Half a message may be left on the channel.
            raise


def _stop(owner: int, processes: list[Any], channels: list[Channel]) -> None:
    if os.getpid() != owner:  # A forked copy of the pool.
        return
    for channel in channels:
        with channel.end, contextlib.suppress(OSError):
            channel.end.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _SECONDS_TO_STOP
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
