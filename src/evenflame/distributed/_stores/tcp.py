"""A store that one process serves to the others over TCP."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import weakref
from datetime import timedelta

from evenflame.distributed import _sockets as sockets
from evenflame.distributed._errors import DistNetworkError, DistStoreError
from evenflame.distributed._stores.base import DEFAULT_TIMEOUT, Store, Table

_GREETING = b"evenflame store 1"


class _Server:
    """Serves until its last owner drops it."""

    def __init__(self, host: str, port: int, seconds: float) -> None:
        self.listener, self.pid = sockets.listen(host, port, seconds), os.getpid()
        self.address, self.port = self.listener.getsockname()[:2]
        self.clients: list[sockets.Channel] = []
        threading.Thread(target=_accept, args=(self.listener, self.clients), daemon=True, name="store").start()
        # At exit it stays up, since other processes may be reading while this one waits for them.
        weakref.finalize(self, _stop, self.listener, self.clients).atexit = False


def _accept(listener: socket.socket, clients: list[sockets.Channel]) -> None:
    table = Table()
    while listener.fileno() >= 0:
        with contextlib.suppress(OSError):
            channel = sockets.Channel(listener.accept()[0])
            threading.Thread(target=_serve, args=(channel, table, clients), daemon=True, name="store").start()


def _serve(channel: sockets.Channel, table: Table, clients: list[sockets.Channel]) -> None:
    with contextlib.closing(channel), contextlib.suppress(OSError, EOFError):
        if channel.receive() == [_GREETING]:
            channel.send(_GREETING)
            clients.append(channel)
            while True:
                channel.send(*table.answer(channel.receive()))


def _stop(listener: socket.socket, clients: list[sockets.Channel]) -> None:
    sockets.close(listener)
    for channel in clients:
        channel.close()


_shared_servers: weakref.WeakValueDictionary[tuple[int, int], _Server] = weakref.WeakValueDictionary()


class TCPStore(Store):
    """A store that the process with `is_master` serves, on the address `host_name` and no other.

    Args:
        port: 0 lets the master choose a free one, which `store.port` then gives.
        world_size: how many processes use it. If given, the master waits for them unless `wait_for_workers` is False.
        timeout: how long to wait for the master, for the workers, and for a key.
        multi_tenant: whether several masters in one process may share a port.
    """

    __module__ = "evenflame.distributed"

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: None = None,
        use_libuv: bool = True,
    ) -> None:
        if master_listen_fd is not None:
            raise NotImplementedError("TCPStore opens its own socket, so master_listen_fd must be None.")
        if not 0 <= port < 1 << 16:
            raise ValueError(f"a port is a number from 0 to 65535, but got {port}.")
        self.set_timeout(timeout)
        self.host, self.port, self._server = host_name, port, None
        seconds = timeout.total_seconds()
        if is_master:
            known = _shared_servers.get((os.getpid(), port)) if multi_tenant else None
            self._server = known or _Server(host_name, port, seconds)
            self.port = self._server.port
            if multi_tenant:
                _shared_servers[os.getpid(), self.port] = self._server
        self._connect()
        if self._server is not None and wait_for_workers and world_size is not None:
            clients = self._server.clients
            if not any(len(clients) >= world_size for _ in sockets.attempts(seconds)):
                raise DistStoreError(f"timed out after {seconds:g} s: {len(clients)} of {world_size} clients joined.")

    def _connect(self) -> None:
        seconds = self._timeout.total_seconds()
        self._channel = sockets.Channel(sockets.connect(self.host, self.port, seconds))
        self._lock, self._pid = threading.Lock(), os.getpid()
        weakref.finalize(self, self._channel.close).atexit = False
        self._channel.socket.settimeout(max(seconds, 1))
        with contextlib.suppress(OSError, EOFError):
            self._channel.send(_GREETING)
            if self._channel.receive() == [_GREETING]:
                self._channel.socket.settimeout(None)
                return
        raise DistNetworkError(f"what listens at {self.host}:{self.port} is not an evenflame store.")

    def _ask(self, *request: bytes) -> list[bytes]:
        if self._pid != os.getpid():
            self._connect()
        with self._lock:
            try:
                self._channel.send(*request)
                return self._channel.receive()
            except (OSError, EOFError) as error:
                raise DistNetworkError(f"lost the store at {self.host}:{self.port}: {error}") from None
            except KeyboardInterrupt:
                self._pid = 0  # The reply would be taken for the next request's, so that gets a new connection.
                raise

    def _stop_listening(self) -> None:
        """Those who are connected stay so."""
        if self._server is not None:
            sockets.close(self._server.listener)
