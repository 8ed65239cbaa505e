"""torchrun, called from Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame.distributed.elastic._agent import Agent
from evenflame.distributed.elastic._config import LaunchConfig

__all__ = ["LaunchConfig", "elastic_launch"]


class elastic_launch:
    """`elastic_launch(config, entrypoint)(*args)` runs a function or a command as this machine's ranks of a job.

    It returns what the function returned, by global rank, or raises `ChildFailedError`.
    """

    def __init__(self, config: LaunchConfig, entrypoint: Callable[..., Any] | str) -> None:
        self._config, self._entrypoint = config, entrypoint

    def __call__(self, *args: Any) -> dict[int, Any]:
        return Agent(self._config, self._entrypoint, args).run()
