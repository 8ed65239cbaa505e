"""A connection from each rank to rank 0, which stays open while the job runs. When one breaks, a rank has died."""

from __future__ import annotations

import contextlib
import json
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from evenflame.distributed._errors import DistError
from evenflame.distributed._sockets import Channel

_DATA, _LAST, _FAILURE = b"data", b"last", b"failure"


class Lifeline:
    """Rank 0 has a channel to every other rank, and they have one to it."""

    def __init__(self, rank: int, channels: Mapping[int, Channel], on_failure: Callable[[str], None]) -> None:
        self._rank, self._channels, self._on_failure = rank, dict(sorted(channels.items())), on_failure
        self._inboxes = {peer: queue.SimpleQueue[bytes | None]() for peer in self._channels}
        self._failure: str | None = None
        self._sending = threading.RLock()
        for peer in self._channels:
            threading.Thread(target=self._listen, args=(peer,), daemon=True, name="lifeline").start()

    @property
    def local_address(self) -> str:
        """This machine's address, as the most distant peer knows it."""
        addresses = [channel.local_address for channel in self._channels.values()]
        return min(addresses, key=lambda address: address.startswith("127."))

    def _listen(self, peer: int) -> None:
        kind = _DATA
        try:
            while kind == _DATA:
                kind, contents = self._channels[peer].receive()
                if kind == _FAILURE:
                    self._fail(contents.decode())
                else:
                    self._inboxes[peer].put(contents)
        except (EOFError, ConnectionError):
            self._fail(f"rank {peer} has died")
        except OSError:
            self._fail(f"rank {peer} cannot be reached: its machine or the network is down")

    def _send(self, kind: bytes, contents: bytes) -> None:
        with self._sending:
            for channel in self._channels.values():
                with contextlib.suppress(OSError):  # The thread that listens to it reports the loss.
                    channel.send(kind, contents)

    def report(self, failure: str) -> bool:
        """Tell the other ranks why the job must end, and return whether this is the first reason known here."""
        with self._sending:
            if self._failure is not None:
                return False
            self._failure = failure
            self._send(_FAILURE, failure.encode())
        for inbox in self._inboxes.values():
            inbox.put(None)
        return True

    def _fail(self, failure: str) -> None:
        if self.report(failure):
            self._on_failure(failure)

    def _take(self, peer: int) -> Any:
        if self._failure is not None or (contents := self._inboxes[peer].get()) is None:
            raise DistError(f"{self._failure}.")
        return json.loads(contents)

    def all_gather(self, value: Any, *, last: bool = False) -> list[Any]:
        """Every rank's `value`, which is plain data. After the `last` one, ranks are free to exit."""
        kind = _LAST if last else _DATA
        if self._rank:
            self._send(kind, json.dumps(value).encode())
            return self._take(0)
        values = [value, *map(self._take, self._channels)]
        self._send(kind, json.dumps(values).encode())
        return values
