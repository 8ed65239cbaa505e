"""Which machines take part in each attempt at a job. Agents settle that in a store, which one of them serves.

An attempt's keys are `count` and `node/N` for those who apply, `size` once the list is closed, `done` for those whose
ranks have all succeeded, and `ending` for why the attempt was given up. The first to write `size` or `ending` decides.
"""

from __future__ import annotations

import contextlib
import json
import time
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

from evenflame.distributed import _sockets as sockets
from evenflame.distributed._errors import DistError, DistNetworkError
from evenflame.distributed._stores import HashStore, PrefixStore, Store, TCPStore
from evenflame.distributed.elastic._config import LaunchConfig

GROWING = "another node has come"
_DEFAULT_PORT = 29400
_SECONDS_TO_SAY_GOODBYE = 5


class Node(NamedTuple):
    order: int
    """Nodes are numbered by this, and then by their time of arrival."""
    ranks: int
    address: str
    port: int


class Attempt(NamedTuple):
    number: int
    nodes: list[Node]
    own: int
    store: Store

    def give_up(self, reason: str) -> str:
        """Return the reason that holds, which is an earlier one if there is any."""
        return self.store.compare_set("ending", "", reason).decode()

    def ending(self) -> str | None:
        return self.store.get("ending").decode() if self.store.check(["ending"]) else None

    def finish(self) -> None:
        self.store.add("done", 1)

    def is_finished(self) -> bool:
        return self.store.add("done", 0) == len(self.nodes)


class Membership:
    def __init__(self, config: LaunchConfig) -> None:
        self.config, self.is_static = config, config.rdzv_backend == "static"
        self.patience = config.seconds("join_timeout", config.seconds("timeout", 600))
        endpoint = urlsplit(f"//{config.rdzv_endpoint}")
        self.host, self.port = endpoint.hostname or "127.0.0.1", endpoint.port
        self.shared = self._open_store() if config.max_nodes > 1 else None
        self.store = PrefixStore(f"job {config.run_id}", self.shared or HashStore())
        self.store.set_timeout(timedelta(seconds=config.seconds("read_timeout", 60)))
        self.number = 0
        self.failures = 0
        """How many attempts have failed, whether or not this node was in them."""

    def _open_store(self) -> TCPStore:
        """The node that has the endpoint's address serves it. Of several on one machine, that is the first."""
        port, timeout = self.port or _DEFAULT_PORT, timedelta(seconds=self.patience)
        is_host = self.config.node_rank == 0 if self.is_static else self.config.rdzv_configs.get("is_host")
        if is_host is not None:
            serves = str(is_host).lower() in ("1", "true", "yes")
            return TCPStore(self.host, port, is_master=serves, timeout=timeout)
        try:
            return TCPStore(self.host, port, is_master=True, timeout=timeout)
        except DistNetworkError:
            return TCPStore(self.host, port, timeout=timeout)

    def _own_node(self) -> Node:
        """Its address and port are where the ranks will meet, if it turns out to be the first node."""
        config, shared = self.config, self.shared
        if self.is_static and self.port:
            return Node(config.node_rank, config.nproc_per_node, self.host, self.port)
        address = config.local_addr or ("127.0.0.1" if shared is None else shared._channel.local_address)
        is_guest = shared is not None and shared._server is None
        return Node(is_guest, config.nproc_per_node, address, sockets.free_port(address))

    def next_attempt(self) -> Attempt | None:
        """Wait to be part of one. None says that the job has ended without this node."""
        while True:
            store = PrefixStore(str(self.number), self.store)
            if not store.check(["ending"]):
                arrival = store.add("count", 1)
                store.set(f"node/{arrival}", json.dumps(self._own_node()))
                if arrival <= (size := self._await_size(store)):
                    return self._attempt(store, size, arrival)
                if size < self.config.max_nodes and not store.add("done", 0):
                    store.compare_set("ending", "", GROWING)
                for _ in sockets.attempts(float("inf")):
                    if store.check(["ending"]):
                        break
                    if store.add("done", 0) == size:
                        return None
            self.number += 1
            self.failures += store.get("ending").decode() != GROWING
            if self.failures > self.config.max_restarts:
                raise DistError(f"the job {self.config.run_id!r} has already failed: {store.get('ending').decode()}.")

    def _await_size(self, store: Store) -> int:
        config, enough_since, count = self.config, None, 0
        last_call = config.seconds("last_call_timeout", 30)
        for _ in sockets.attempts(self.patience + last_call * (config.min_nodes < config.max_nodes)):
            if store.check(["size"]):
                return int(store.get("size"))
            if (count := min(store.add("count", 0), config.max_nodes)) >= config.min_nodes:
                enough_since = enough_since or time.monotonic()
                if count == config.max_nodes or time.monotonic() - enough_since >= last_call:
                    return int(store.compare_set("size", "", str(count)))
        absent = ""
        if self.is_static:
            present = {node.order for node in self._nodes(store, count)}
            absent = f" The node ranks {sorted(set(range(config.max_nodes)) - present)} never came."
        raise DistError(
            f"timed out after {self.patience:g} s: {count} of {config.min_nodes} nodes met at {self.host}.{absent}"
        )

    def _nodes(self, store: Store, count: int) -> list[Node]:
        return [Node(*json.loads(store.get(f"node/{arrival}"))) for arrival in range(1, count + 1)]

    def _attempt(self, store: Store, size: int, arrival: int) -> Attempt:
        nodes = self._nodes(store, size)
        order = sorted(range(size), key=lambda at: nodes[at].order)
        if self.is_static and (ranks := [nodes[at].order for at in order]) != list(range(size)):
            raise DistError(f"each node needs a --node-rank of its own, but they have {ranks}.")
        return Attempt(self.number, [nodes[at] for at in order], order.index(arrival - 1), store)

    def leave(self) -> None:
        """The node that serves the store goes last, so that the others can read how the job ended."""
        if self.shared is None:
            return
        if (server := self.shared._server) is not None:
            for _ in sockets.attempts(self.config.seconds("close_timeout", _SECONDS_TO_SAY_GOODBYE)):
                if sum(client.socket.fileno() >= 0 for client in server.clients) <= 1:
                    break
        with contextlib.suppress(OSError):
            self.shared._channel.close()
