"""A store in a file that all processes can reach. The file is a log of writes, which each process replays."""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import threading
import weakref
from collections.abc import Sequence

from evenflame.distributed._errors import DistStoreError
from evenflame.distributed._sockets import pack, unpack
from evenflame.distributed._stores.base import Store, Table

_HEADER = b"evenflame store 1\n"
_LEAVE = b"leave"


class _Log:
    def __init__(self, path: str, users: int) -> None:
        self.path, self.users, self.opener = path, users, os.getpid()
        self.table, self.position, self.departures = Table(), 0, 0
        self.lock = threading.Lock()

    def answer(self, request: Sequence[bytes]) -> list[bytes]:
        # Opening and locking for each request is what makes NFS show other machines' writes.
        with self.lock, open(self.path, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._catch_up(file)
            if request[0] in (*Table.WRITES, _LEAVE):
                file.write(pack(request))
                self.position = file.tell()
            return self._apply(request)

    def _apply(self, request: Sequence[bytes]) -> list[bytes]:
        if list(request) != [_LEAVE]:
            return self.table.answer(request)
        self.departures += 1
        return []

    def _catch_up(self, file: io.BufferedRandom) -> None:
        size = file.seek(0, os.SEEK_END)
        if not size and not self.position:
            size = file.write(_HEADER)
        file.seek(self.position)
        try:
            if size < self.position or (not self.position and file.read(len(_HEADER)) != _HEADER):
                raise EOFError
            while file.tell() < size:
                self._apply(unpack(file))
        except EOFError:
            raise DistStoreError(f"{self.path} holds something other than a store. Name a new file.") from None
        self.position = size

    def leave(self) -> None:
        """The last user removes the file, so that the next job can have the same name."""
        if self.users > 0 and os.getpid() == self.opener and os.path.exists(self.path):
            with contextlib.suppress(OSError, DistStoreError):
                self.answer([_LEAVE])
                if self.departures == self.users:
                    os.unlink(self.path)


class FileStore(Store):
    """A store in the file `file_name`, which is removed once `world_size` processes have finished with it."""

    __module__ = "evenflame.distributed"

    def __init__(self, file_name: str | os.PathLike[str], world_size: int = -1) -> None:
        self.path = os.fspath(file_name)
        self._log = _Log(os.path.abspath(file_name), world_size)
        self.num_keys()  # A bad path is reported here.
        self._close = weakref.finalize(self, self._log.leave)

    def _ask(self, *request: bytes) -> list[bytes]:
        return self._log.answer(request)
