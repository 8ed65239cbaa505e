"""The only module that sends through MPI, which moves bytes and does no arithmetic.

Ranks speak in small *notes*, filed on arrival under their sender and a key. A note may announce a bulk transfer.
So groups need no communicators of their own, and no call into MPI ever blocks.
Notes that are in no hurry collect in a bucket, and go as one message with the next that is, or when this rank waits.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Any

from evenflame.distributed._environment import Seat
from evenflame.distributed._startup import library

_NOTE_TAG = 0
_BULK_TAGS = range(1, 32768)  # All that the standard promises.
_LARGEST_MESSAGE = 1 << 30  # Before MPI 4, counts are 32 bits.
_NOTES_IN_A_BUCKET = 16
_FAREWELL = "farewell"


class _Bucket:
    """Notes for one rank. `request` is None until they have been sent."""

    def __init__(self) -> None:
        self.notes: list[tuple[Hashable, Any]] = []
        self.request: Any = None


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
        self.departed: set[int] = set()
        """The ranks that have finished. All that they ever wrote has been filed."""
        self._filed: dict[tuple[int, Hashable], collections.deque[Any]] = {}
        self._tags_used = [0] * self.seat.size
        self._buckets: dict[int, _Bucket] = collections.defaultdict(_Bucket)

    def write(self, rank: int, key: Hashable, note: Any, can_wait: bool = False) -> _Bucket:
        (bucket := self._buckets[rank]).notes.append((key, note))
        if not can_wait or len(bucket.notes) == _NOTES_IN_A_BUCKET:
            self._send_bucket(rank)
        return bucket

    def _send_bucket(self, rank: int) -> None:
        bucket = self._buckets.pop(rank)
        bucket.request = self._world.isend(bucket.notes, rank, _NOTE_TAG)

    def flush(self) -> None:
        for rank in list(self._buckets):
            self._send_bucket(rank)

    def collect(self) -> None:
        while (message := self._world.improbe(self._mpi.ANY_SOURCE, _NOTE_TAG, self._status)) is not None:
            sender = self._status.source
            for key, note in message.recv():
                if key == _FAREWELL:
                    self.departed.add(sender)
                else:
                    self._filed.setdefault((sender, key), collections.deque()).append(note)

    def take(self, rank: int, key: Hashable) -> Any:
        """The oldest note from `rank` under `key`, or None."""
        if (notes := self._filed.get((rank, key))) is None:
            return None
        if len(notes) == 1:
            del self._filed[rank, key]
        return notes.popleft()

    def new_tag(self, rank: int) -> int:
        self._tags_used[rank] += 1
        return _BULK_TAGS[self._tags_used[rank] % len(_BULK_TAGS)]

    def send(self, rank: int, tag: int, address: int, size: int) -> list[Any]:
        return [self._world.Isend(piece, rank, tag) for piece in self._pieces(address, size)]

    def receive(self, rank: int, tag: int, address: int, size: int) -> list[Any]:
        return [self._world.Irecv(piece, rank, tag) for piece in self._pieces(address, size)]

    def _pieces(self, address: int, size: int) -> list[Any]:
        starts = range(0, size, _LARGEST_MESSAGE)
        return [self._mpi.buffer.fromaddress(address + at, min(size - at, _LARGEST_MESSAGE)) for at in starts]

    def are_done(self, requests: list[Any]) -> bool:
        """They are what `write`, `send` and `receive` returned."""
        started = [x.request if type(x) is _Bucket else x for x in requests]
        return all(x is not None for x in started) and self._mpi.Request.Testall(started)

    def say_farewell(self) -> list[Any]:
        return [self.write(rank, _FAREWELL, None) for rank in range(self.seat.size)]

    @property
    def is_open(self) -> bool:
        """False once the program has finalised MPI by itself."""
        return not self._mpi.Is_finalized()

    def abort(self, status: int) -> None:
        self._mpi.COMM_WORLD.Abort(status)
