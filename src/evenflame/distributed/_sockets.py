"""TCP for the small messages with which ranks find and watch each other. Tensors never travel this way."""

from __future__ import annotations

import contextlib
import io
import os
import socket
import struct
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import IO

from evenflame.distributed._errors import DistNetworkError

LARGEST_MESSAGE = 1 << 28
LONGEST_SILENCE = 30.0
"""A machine that acknowledges nothing for this many seconds is taken for dead."""

_LENGTH = struct.Struct("<I")
_SHORTEST_NAP, _LONGEST_NAP = 0.001, 0.05

_open_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited_sockets() -> None:
    """A forked child, such as a data loader's worker, would otherwise hide its parent's death from the peers."""
    for inherited in list(_open_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited_sockets)


def attempts(seconds: float) -> Iterator[None]:
    """Yield at once, and then after growing naps until the time is up."""
    started = time.monotonic()
    yield
    while (waited := time.monotonic() - started) < seconds:
        time.sleep(min(max(waited / 8, _SHORTEST_NAP), _LONGEST_NAP))
        yield


def pack(fields: Sequence[bytes]) -> bytes:
    body = b"".join(_LENGTH.pack(len(field)) + field for field in fields)
    if len(body) > LARGEST_MESSAGE:
        raise ValueError(f"a message of {len(body)} bytes is over the limit of {LARGEST_MESSAGE}.")
    return _LENGTH.pack(len(body)) + body


def _read_sized(stream: IO[bytes]) -> bytes:
    if len(header := stream.read(_LENGTH.size)) < _LENGTH.size:
        raise EOFError("the connection was closed")
    (size,) = _LENGTH.unpack(header)
    if size > LARGEST_MESSAGE or len(data := stream.read(size)) < size:
        raise EOFError("the message is cut short, or is not evenflame's")
    return data


def unpack(stream: IO[bytes]) -> list[bytes]:
    """Read what one call of `pack` made."""
    body, fields = _read_sized(stream), []
    reader = io.BytesIO(body)
    while reader.tell() < len(body):
        fields.append(_read_sized(reader))
    return fields


class _Receiver(io.RawIOBase):
    """Unlike `socket.makefile`, it does not keep a closed socket's descriptor open."""

    def __init__(self, connection: socket.socket) -> None:
        self.readinto = connection.recv_into  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True


class Channel:
    """A connection that carries lists of byte strings. It raises OSError or EOFError once the peer is gone."""

    def __init__(self, connection: socket.socket, silence: float = LONGEST_SILENCE) -> None:
        self.socket, self._reader = connection, io.BufferedReader(_Receiver(connection))
        self.local_address: str = connection.getsockname()[0]
        self.peer_address: str = connection.getpeername()[0]
        _open_sockets.add(connection)
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The kernel sends and answers these probes, so a rank that is merely busy is never taken for dead.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        options = {"TCP_KEEPIDLE": 1, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": int(silence * 1000)}
        for name in options.keys() & vars(socket).keys():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), options[name])

    def send(self, *fields: bytes) -> None:
        self.socket.sendall(pack(fields))

    def receive(self) -> list[bytes]:
        return unpack(self._reader)

    def close(self) -> None:
        close(self.socket)


def close(endpoint: socket.socket) -> None:
    with contextlib.suppress(OSError):
        endpoint.shutdown(socket.SHUT_RDWR)  # This wakes a thread that is waiting on it.
    endpoint.close()


def listen(host: str, port: int, seconds: float = 0) -> socket.socket:
    """Listen on that address alone. A cluster may take some `seconds` to publish a new machine's name."""
    problem: OSError | None = None
    for _ in attempts(seconds):
        try:
            family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            problem = error
            if not isinstance(error, socket.gaierror):
                break
        else:
            _open_sockets.add(listener)
            return listener
    raise DistNetworkError(f"cannot listen on {host}:{port}, which must be a free port of this machine: {problem}")


def connect(host: str, port: int, seconds: float) -> socket.socket:
    """Keep trying for `seconds`, since the listener may start later than we do."""
    problem: OSError | None = None
    for _ in attempts(seconds):
        try:
            connection = socket.create_connection((host, port), timeout=min(max(seconds, 1), 5))
        except OSError as error:
            problem = error
            continue
        # Retrying a local port in the ephemeral range can connect a socket to itself.
        if connection.getsockname() != connection.getpeername():
            return connection
        connection.close()
    raise DistNetworkError(f"nothing answered at {host}:{port} within {seconds:g} s: {problem}")


def free_port(host: str) -> int:
    with listen(host, 0) as probe:
        return probe.getsockname()[1]
