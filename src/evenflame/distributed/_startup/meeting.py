"""Ranks meet in a store, and leave it connected to rank 0."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import time
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from evenflame.distributed import _sockets as sockets
from evenflame.distributed._errors import DistError, DistNetworkError, DistStoreError, name_ranks
from evenflame.distributed._startup import network
from evenflame.distributed._stores import FileStore, PrefixStore, Store, TCPStore

_SECONDS_TO_GREET = 5


def _variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise ValueError(f"the env:// rendezvous needs the environment variable {name}, which is not set.")
    return value


def open_store(url: str, rank: int, size: int, timeout: timedelta) -> Store:
    """The store that an `init_method` names."""
    parts = urlsplit(url)
    if parts.scheme == "file" and parts.path:
        return FileStore(unquote(parts.netloc + parts.path), size)
    if parts.scheme == "tcp" and parts.hostname and parts.port:
        host, port = parts.hostname, parts.port
    elif parts.scheme == "env":
        host, port_text = _variable("MASTER_ADDR"), _variable("MASTER_PORT")
        if not port_text.strip().isdecimal():
            raise ValueError(f"MASTER_PORT must be a number, but is {port_text!r}.")
        port = int(port_text)
    else:
        raise ValueError(f"init_method must be env://, tcp://HOST:PORT or file:///PATH, but got {url!r}.")
    # With fixed node ranks, the port is that of the launcher's own store, which outlives restarts.
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and str(port) == os.environ.get("MASTER_PORT"):
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return PrefixStore(f"attempt {attempt}", TCPStore(host, port, timeout=timeout))
    try:
        return TCPStore(host, port, is_master=rank == 0, timeout=timeout, multi_tenant=True)
    except DistNetworkError as error:
        if rank == 0:
            raise
        raise DistNetworkError(f"rank 0 never came: {error}") from None


def innermost(store: Store) -> Store:
    return innermost(store.underlying_store) if isinstance(store, PrefixStore) else store


class Meeting(NamedTuple):
    machines: list[str]
    """Where each rank is."""
    channels: dict[int, sockets.Channel]
    name: str


def _take_attendance(store: Store, rank: int, size: int, seconds: float) -> list[str]:
    stale = " If the store's file is left from an earlier run, delete it." * isinstance(innermost(store), FileStore)
    if store.add(f"evenflame/claims/{rank}", 1) > 1:
        raise DistError(f"two processes both say that they are rank {rank}.{stale}")
    if (agreed := int(store.compare_set("evenflame/size", "", str(size)))) != size:
        raise DistError(f"rank {rank} was given a world size of {size}, but another rank was given {agreed}.{stale}")
    store.set(f"evenflame/machine/{rank}", network.machine_id())
    missing, ending = list(range(size)), f"timed out after {seconds:g} s"
    try:
        for _ in sockets.attempts(seconds):
            if not (missing := [other for other in missing if not store.check([f"evenflame/machine/{other}"])]):
                return [store.get(f"evenflame/machine/{other}").decode() for other in range(size)]
    except DistNetworkError as error:
        if not missing:
            raise
        ending = str(error)
    place = innermost(store)
    where = f" to {place._channel.peer_address}:{place.port}" if isinstance(place, TCPStore) else ""
    raise DistStoreError(f"init_process_group: {ending}. Of {size} ranks, {name_ranks(missing)} never came{where}.")


def _own_address(store: Store, machines: list[str]) -> str:
    """Where rank 0 listens: on the address that the store was given, or else the one from which it is reached."""
    if len(set(machines)) == 1:
        return "127.0.0.1"
    if isinstance(store, TCPStore):
        return store._channel.local_address if store._server is None else store._server.address
    return network.public_address()


def _admit(listener: socket.socket, size: int, token: bytes, seconds: float) -> dict[int, sockets.Channel]:
    channels, deadline = dict[int, sockets.Channel](), time.monotonic() + seconds
    while missing := set(range(1, size)) - channels.keys():
        listener.settimeout(max(deadline - time.monotonic(), 0.001))
        try:
            channel = sockets.Channel(listener.accept()[0], min(seconds, sockets.LONGEST_SILENCE))
        except TimeoutError:
            host, port = listener.getsockname()[:2]
            raise DistNetworkError(f"{name_ranks(missing)} could not reach rank 0 at {host}:{port}.") from None
        channel.socket.settimeout(_SECONDS_TO_GREET)
        with contextlib.suppress(OSError, EOFError, ValueError):
            shown, rank = channel.receive()
            if secrets.compare_digest(shown, token) and int(rank) in missing:
                channel.socket.settimeout(None)
                channels[int(rank)] = channel
                continue
        channel.close()
    return channels


def meet(store: Store, rank: int, size: int, timeout: timedelta) -> Meeting:
    seconds, place = timeout.total_seconds(), innermost(store)
    machines = _take_attendance(store, rank, size, seconds)
    if rank == 0:
        host, token = _own_address(place, machines), secrets.token_hex(16)
        with sockets.listen(host, 0) as listener:
            store.set("evenflame/hub", f"{host} {listener.getsockname()[1]} {token}")
            channels = _admit(listener, size, token.encode(), seconds)
    else:
        store.wait(["evenflame/hub"], timeout)
        host, port, token = store.get("evenflame/hub").decode().split()
        if host in ("0.0.0.0", "::") and isinstance(place, TCPStore):
            host = place.host
        silence = min(seconds, sockets.LONGEST_SILENCE)
        channels = {0: sockets.Channel(sockets.connect(host, int(port), silence), silence)}
        channels[0].send(token.encode(), b"%d" % rank)
    return Meeting(machines, channels, f"evenflame_{token[:8]}")
