"""The settings of a launch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

STDOUT, STDERR = 1, 2


@dataclass
class LaunchConfig:
    """torchrun's options, for `elastic_launch`.

    `rdzv_backend` is "static", where `rdzv_configs["rank"]` is this machine's number, or "c10d", where machines come
    and go. `rdzv_configs` may also hold `join_timeout` and `last_call_timeout`, in seconds, and `is_host`.
    `redirects` and `tee` say which streams go to files under `log_dir`: 1 for stdout plus 2 for stderr, for all ranks
    or by local rank.
    """

    __module__ = "evenflame.distributed.launcher.api"

    min_nodes: int
    max_nodes: int
    nproc_per_node: int
    run_id: str = ""
    role: str = "default_role"
    rdzv_endpoint: str = ""
    rdzv_backend: str = "c10d"
    rdzv_configs: dict[str, Any] = field(default_factory=dict)
    max_restarts: int = 3
    monitor_interval: float = 0.1
    start_method: str = "spawn"
    local_addr: str | None = None
    log_dir: str | None = None
    log_line_prefix_template: str | None = None
    redirects: int | Mapping[int, int] = 0
    tee: int | Mapping[int, int] = 0
    local_ranks_filter: Collection[int] | None = None
    signals_to_handle: str = "SIGTERM,SIGINT,SIGHUP,SIGQUIT"
    shutdown_timeout: float = 30

    def __post_init__(self) -> None:
        if not 1 <= self.min_nodes <= self.max_nodes:
            raise ValueError(f"the number of nodes must be at least 1, but got {self.min_nodes}:{self.max_nodes}.")
        if self.rdzv_backend not in ("static", "c10d"):
            raise ValueError(f"the rendezvous back end must be static or c10d, but got {self.rdzv_backend!r}.")
        if self.rdzv_backend == "static" and self.min_nodes != self.max_nodes:
            raise ValueError("a range of nodes needs --rdzv-backend c10d, with --rdzv-endpoint.")
        if self.rdzv_backend == "static" and not 0 <= self.node_rank < self.max_nodes:
            raise ValueError(f"a job of {self.max_nodes} nodes has no node rank {self.node_rank}.")
        if self.max_nodes > 1 and not self.rdzv_endpoint:
            raise ValueError("several nodes need --rdzv-endpoint, to say where they meet.")
        if self.max_restarts < 0 or not self.monitor_interval > 0:
            raise ValueError("--max-restarts must not be negative, and --monitor-interval must be positive.")
        known = {"rank", "is_host", "timeout", "join_timeout", "last_call_timeout", "read_timeout", "close_timeout"}
        if unknown := self.rdzv_configs.keys() - known:
            raise ValueError(f"unknown rendezvous settings {sorted(unknown)}. These are known: {sorted(known)}.")

    @property
    def node_rank(self) -> int:
        return int(self.rdzv_configs.get("rank", 0))

    def seconds(self, name: str, default: float) -> float:
        return float(self.rdzv_configs.get(name, default))
