"""Run one function in several processes, which stand or fall together."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from evenflame.multiprocessing._orphans import end_with_parent

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "spawn",
    "start_processes",
]

_SECONDS_TO_END = 5
_LONGEST_REPORT = 16000  # In characters. It must fit in a pipe that nobody reads until the child has ended.


class ProcessException(Exception):
    """The process number `error_index`, whose id was `pid`, failed."""

    def __init__(self, msg: str, error_index: int = -1, error_pid: int | None = None) -> None:
        super().__init__(msg)
        self.msg, self.error_index = msg, error_index
        self.pid = self.error_pid = error_pid


class ProcessExitedException(ProcessException):
    """A process exited with a status other than 0, or was killed."""

    def __init__(
        self,
        msg: str,
        error_index: int = -1,
        error_pid: int | None = None,
        exit_code: int = 1,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name


class ProcessRaisedException(ProcessExitedException):
    """A process raised an exception, whose traceback is in the message. So it also exited, with status 1."""


def _run(fn: Callable[..., Any], index: int, args: Sequence[Any], reports: Connection, parent: int | None) -> None:
    if parent is not None:
        end_with_parent(parent)
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception:
        reports.send((time.monotonic(), traceback.format_exc()[-_LONGEST_REPORT:]))
        sys.exit(1)


class ProcessContext:
    """Processes that stand or fall together."""

    def __init__(self, processes: Sequence[BaseProcess], reports: Sequence[Connection] = ()) -> None:
        self.processes, self._reports = list(processes), reports

    def pids(self) -> list[int | None]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for one more to end, and return whether all have.

        If one failed, the rest get `grace_period` seconds to end by themselves and are then stopped, and this raises.
        """
        has_failed = any(process.exitcode for process in self.processes)
        running = {process.sentinel: process for process in self.processes if process.exitcode is None}
        for sentinel in wait(running, timeout) if running and not has_failed else ():
            running[sentinel].join()  # type: ignore[index]
        if any(process.exitcode for process in self.processes):
            error = self._first_failure()
            self._stop(grace_period or 0)
            raise error
        return all(process.exitcode == 0 for process in self.processes)

    def _first_failure(self) -> ProcessException:
        """One failure makes the others fail too, so look for the cause: a signal, or else the earliest exception."""
        codes = [process.exitcode or 0 for process in self.processes]
        raised = []
        for index, reports in enumerate(self._reports):
            with contextlib.suppress(EOFError):
                if reports.poll():
                    raised.append((*reports.recv(), index))
        reporters = {index for *_, index in raised}
        if silent := [index for index, code in enumerate(codes) if code and index not in reporters]:
            index = min(silent, key=lambda at: (codes[at] > 0, codes[at] == 1))
            if codes[index] != 1 or not raised:
                name = signal.Signals(-codes[index]).name if -codes[index] in list(signal.Signals) else None
                fate = f"signal {name}" if name else f"exit code {codes[index]}"
                message = f"process {index} ended with {fate}."
                return ProcessExitedException(message, index, self.processes[index].pid, codes[index], name)
        _, trace, index = min(raised)
        message = f"process {index} raised an exception, and ended with exit code 1.\n{trace}"
        return ProcessRaisedException(message, index, self.processes[index].pid)

    def _stop(self, grace_period: float) -> None:
        for seconds, end in ((grace_period, "terminate"), (_SECONDS_TO_END, "kill")):
            deadline = time.monotonic() + seconds
            for process in self.processes:
                process.join(max(deadline - time.monotonic(), 0))
            for process in self.processes:
                getattr(process, end)()
        for process in self.processes:
            process.join()


SpawnContext = ProcessContext


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` new processes. They become ranks by calling `init_process_group`.

    If one fails, the rest are stopped, and `ProcessRaisedException` or `ProcessExitedException` is raised. With
    `join=False`, a `ProcessContext` is returned at once.
    """
    make: Any = multiprocessing.get_context(start_method)
    # Linux ties a child's life to the thread that started it, so that must be one which lasts.
    is_lasting = threading.current_thread() is threading.main_thread() and start_method != "forkserver"
    processes, readers = [], []
    for index in range(nprocs):
        reader, writer = make.Pipe(duplex=False)
        with writer:
            arguments = fn, index, args, writer, os.getpid() if is_lasting else None
            processes.append(make.Process(target=_run, args=arguments, daemon=daemon))
            processes[-1].start()
        readers.append(reader)
    context = ProcessContext(processes, readers)
    while join and not context.join():
        pass
    return None if join else context


start_processes = spawn
