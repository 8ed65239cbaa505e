"""Python's `multiprocessing`, and a way to run one function in several processes."""

from __future__ import annotations

import multiprocessing as _multiprocessing
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait as _wait
from typing import Any

__all__ = ["ProcessContext", "ProcessExitedException", "spawn", "start_processes"]
__all__ += _multiprocessing.__all__


class ProcessExitedException(Exception):
    """A process failed. It has printed its own traceback."""


class ProcessContext:
    """Processes that stand or fall together."""

    def __init__(self, processes: list[Any]) -> None:
        self.processes = processes

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one more to end, and return whether all have. If one failed, end the rest and raise."""
        if running := {process.sentinel: process for process in self.processes if process.exitcode is None}:
            for sentinel in _wait(running, timeout):
                running[sentinel].join()
        for index, process in enumerate(self.processes):
            if process.exitcode:
                for other in self.processes:
                    other.kill()
                    other.join()
                raise ProcessExitedException(f"process {index} ended with exit code {process.exitcode}.")
        return all(process.exitcode == 0 for process in self.processes)


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` new processes."""
    make: Any = _multiprocessing.get_context(start_method)
    context = ProcessContext([make.Process(target=fn, args=(index, *args), daemon=daemon) for index in range(nprocs)])
    for process in context.processes:
        process.start()
    while join and not context.join():
        pass
    return None if join else context


start_processes = spawn
