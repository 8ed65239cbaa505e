"""The only module that sends through MPI, which moves bytes and does no arithmetic.

Ranks speak in small *notes*, filed on arrival under their sender and a key. A note may announce a bulk transfer.
So groups need no communicators of their own, and no call into MPI ever blocks.
Notes that are in no hurry collect in a bucket, and go as one message with the next that is, or when this rank waits.

MPI moves bytes only while it is being called. So a *progress thread* keeps calling it while the program computes, for
two purposes. Between machines, it sends what is in no hurry a little at a time, because two ranks have one connection
and a note would otherwise queue behind all of it. And it hands out what this rank has *offered* to any that asks.
"""

from __future__ import annotations

import collections
import os
import threading
import time
from collections.abc import Hashable
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame.distributed._environment import Seat
from evenflame.distributed._startup import library

_NOTE_TAG, _OFFER_TAG, UNANNOUNCED_TAG = range(3)
"""MPI matches messages of one tag in order. So the last serves transfers that both ranks start in the same order."""
_BULK_TAGS = range(3, 32768)  # All that the standard promises.
_LARGEST_MESSAGE = 1 << 30  # Before MPI 4, counts are 32 bits.
_PACED_MESSAGE = 1 << 15  # Over TCP, larger ones leave the link idle during their handshakes.
_MOST_PACED_IN_FLIGHT = 32
_NOTES_IN_A_BUCKET = 16
_FAREWELL, _REQUEST = "farewell", "request"
_BUSY_NAP, _IDLE_NAP = 0.001, 0.05
_SECONDS_BUSY_AFTER_A_REQUEST = 1.0  # A rank that saves a checkpoint asks for one tensor after another.


class _Postponed:
    """Something to send. `request` is None until all of it has been handed to MPI."""

    request: Any = None

    def __init__(self, items: list[Any]) -> None:
        self.items = items


class _PacedQueue:
    """The messages for one rank that are in no hurry."""

    def __init__(self) -> None:
        self.unsent: collections.deque[tuple[_Postponed, int]] = collections.deque()
        self.in_flight: collections.deque[tuple[Any, _Postponed | None]] = collections.deque()
        """Each message's request, and the transfer that it ends, if any."""


class Post:
    """MPI must have been initialised."""

    def __init__(self) -> None:
        MPI = library.load()
        self._mpi, self._status = MPI, MPI.Status()
        self._world = MPI.COMM_WORLD.Dup()
        self._world.Set_errhandler(MPI.ERRORS_RETURN)
        machine = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.seat = Seat(self._world.rank, self._world.size, machine.rank, machine.size)
        machine.Free()
        self.allows_threads: bool = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self.can_pace = self.allows_threads and self.seat.local_size < self.seat.size
        self.departed: set[int] = set()
        """The ranks that have finished. All that they ever wrote has been filed."""
        self._filed: dict[tuple[int, Hashable], collections.deque[Any]] = {}
        self._incoming: dict[int, collections.deque[Any]] = {}
        """By sender, the receptions of buckets that have begun to arrive."""
        self._tags_used = [0] * self.seat.size
        self._buckets: dict[int, _Postponed] = {}
        self._paced: dict[int, _PacedQueue] = {}
        self._offers: dict[Hashable, tuple[int, int, object]] = {}
        self._asked_for: dict[int, collections.deque[Hashable]] = {}
        self._replies: list[Any] = []
        self._paced_receptions: list[Any] = []
        self._busy_until, self._is_closed = 0.0, False
        self._lock = threading.RLock()
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def write(self, rank: int, key: Hashable, note: Any, can_wait: bool = False) -> _Postponed:
        with self._lock:
            if (bucket := self._buckets.get(rank)) is None:
                bucket = self._buckets[rank] = _Postponed([])
            bucket.items.append((key, note))
            if not can_wait or len(bucket.items) == _NOTES_IN_A_BUCKET:
                self._send_bucket(rank)
        return bucket

    def _send_bucket(self, rank: int) -> None:
        bucket = self._buckets.pop(rank)
        bucket.request = self._world.isend(bucket.items, rank, _NOTE_TAG)

    def advance(self, flushes: bool = False) -> None:
        """File the notes that have come, and send whatever is due. With `flushes`, that includes the buckets."""
        with self._lock:
            if flushes and self._buckets:
                for rank in list(self._buckets):
                    self._send_bucket(rank)
            while (message := self._world.improbe(self._mpi.ANY_SOURCE, _NOTE_TAG, self._status)) is not None:
                self._incoming.setdefault(self._status.source, collections.deque()).append(message.irecv())
            if self._incoming:
                self._file()
            if self._asked_for:
                self._reply()
            if self._paced:
                self.send_paced(_MOST_PACED_IN_FLIGHT)

    def _file(self) -> None:
        for sender, requests in list(self._incoming.items()):
            while requests and (outcome := requests[0].test())[0]:
                requests.popleft()
                for key, note in outcome[1]:
                    if key == _FAREWELL:
                        self.departed.add(sender)
                    elif key == _REQUEST:
                        self._asked_for.setdefault(sender, collections.deque()).append(note)
                    else:
                        self._filed.setdefault((sender, key), collections.deque()).append(note)
            if not requests:
                del self._incoming[sender]

    def take(self, rank: int, key: Hashable) -> Any:
        """The oldest note from `rank` under `key`, or None."""
        if (rank, key) not in self._filed:
            return None
        with self._lock:
            if len(notes := self._filed[rank, key]) == 1:
                del self._filed[rank, key]
            return notes.popleft()

    def has_news(self, wanted: list[tuple[int, Hashable]]) -> bool:
        """Whether a note is filed under any of these senders and keys, or some rank has departed."""
        return not self._filed.keys().isdisjoint(wanted) or bool(self.departed)

    def new_tag(self, rank: int) -> int:
        self._tags_used[rank] += 1
        return _BULK_TAGS[self._tags_used[rank] % len(_BULK_TAGS)]

    def send(self, rank: int, tag: int, address: int, size: int, is_paced: bool = False) -> list[Any]:
        """The receiver must agree on whether the transfer `is_paced`."""
        pieces = self._pieces(address, size, is_paced)
        if not (is_paced and pieces):
            return [self._world.Isend(piece, rank, tag) for piece in pieces]
        transfer = _Postponed(pieces[::-1])
        with self._lock:
            self._paced.setdefault(rank, _PacedQueue()).unsent.append((transfer, tag))
        self._wake_progress_thread()
        return [transfer]

    def receive(self, rank: int, tag: int, address: int, size: int, is_paced: bool = False) -> list[Any]:
        requests = [self._world.Irecv(piece, rank, tag) for piece in self._pieces(address, size, is_paced)]
        if is_paced:
            with self._lock:
                self._paced_receptions += requests
            self._wake_progress_thread()
        return requests

    def _pieces(self, address: int, size: int, is_paced: bool) -> list[Any]:
        step = _PACED_MESSAGE if is_paced else _LARGEST_MESSAGE
        return [self._mpi.buffer.fromaddress(address + at, min(size - at, step)) for at in range(0, size, step)]

    def send_paced(self, most_in_flight: int) -> None:
        with self._lock:
            for rank, queue in list(self._paced.items()):
                while queue.in_flight and queue.in_flight[0][0].Test():
                    request, ended = queue.in_flight.popleft()
                    if ended is not None:
                        ended.request = request
                while queue.unsent and len(queue.in_flight) < most_in_flight:
                    transfer, tag = queue.unsent[0]
                    # A plain send would count as done while its bytes still stood in the socket's buffer.
                    request = self._world.Issend(transfer.items.pop(), rank, tag)
                    queue.in_flight.append((request, None if transfer.items else queue.unsent.popleft()[0]))
                if not queue.in_flight:
                    del self._paced[rank]

    def are_done(self, requests: list[Any]) -> bool:
        """They are what `write`, `send`, `receive` and `fetch` returned. Those that are done leave the list."""
        with self._lock:
            while requests:
                last = requests[-1]
                if (request := last.request if type(last) is _Postponed else last) is None or not request.Test():
                    return False
                requests.pop()
        return True

    def offer(self, key: Hashable, address: int, size: int, owner: object) -> None:
        """Let other ranks `fetch` these bytes, whatever this one is doing then. It needs `allows_threads`."""
        self._offers[key] = address, size, owner
        self._alarm  # noqa: B018  This starts the thread.

    def withdraw(self, key: Hashable) -> None:
        self._offers.pop(key, None)

    def fetch(self, rank: int, key: Hashable, address: int, size: int) -> list[Any]:
        """Start receiving what `rank` has offered, or is about to."""
        with self._lock:
            return [*self.receive(rank, _OFFER_TAG, address, size), self.write(rank, _REQUEST, key)]

    def _reply(self) -> None:
        for rank, keys in list(self._asked_for.items()):
            while keys and keys[0] in self._offers:
                address, size, owner = self._offers[keys.popleft()]
                self._replies.append((self.send(rank, _OFFER_TAG, address, size), owner))
            if not keys:
                del self._asked_for[rank]
        self._busy_until = time.monotonic() + _SECONDS_BUSY_AFTER_A_REQUEST
        self._wake_progress_thread()

    @cached_property
    def _alarm(self) -> threading.Event:
        alarm = threading.Event()
        threading.Thread(target=self._make_progress, args=(alarm,), daemon=True, name="progress").start()
        return alarm

    def _wake_progress_thread(self) -> None:
        if not self._alarm.is_set():
            self._alarm.set()

    def _make_progress(self, alarm: threading.Event) -> None:
        while True:
            with self._lock:
                if self._is_closed or not self.is_open:
                    return
                self.advance()
                is_idle = self._is_idle() and time.monotonic() > self._busy_until
                if is_idle:
                    alarm.clear()
            if is_idle:
                alarm.wait(_IDLE_NAP)
            elif self._replies:
                os.sched_yield()  # Another rank can do nothing until it has them.
            else:
                time.sleep(_BUSY_NAP)

    def _is_idle(self) -> bool:
        self._replies = [reply for reply in self._replies if not self.are_done(reply[0])]
        return self.are_done(self._paced_receptions) and not (self._paced or self._replies)

    def say_farewell(self) -> list[Any]:
        return [self.write(rank, _FAREWELL, None) for rank in range(self.seat.size)]

    def try_to_close(self) -> bool:
        """Stop the progress thread, if all ranks have said farewell and nothing is on its way."""
        with self._lock:
            self._is_closed = len(self.departed) == self.seat.size and self._is_idle()
        return self._is_closed

    @property
    def is_open(self) -> bool:
        """False once the program has finalised MPI by itself."""
        return not self._mpi.Is_finalized()

    def abort(self, status: int) -> None:
        self._mpi.COMM_WORLD.Abort(status)
