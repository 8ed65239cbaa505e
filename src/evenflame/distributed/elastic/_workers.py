"""The processes of one attempt on one machine: commands, or calls of a function."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import string
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from evenflame.distributed._sockets import attempts
from evenflame.distributed.elastic._config import STDERR, STDOUT, LaunchConfig
from evenflame.distributed.elastic.multiprocessing.errors import ProcessFailure, record
from evenflame.multiprocessing._orphans import end_with_parent

_LOG_NAMES = {STDOUT: "stdout.log", STDERR: "stderr.log"}


class Worker:
    """One process, whose files are in `folder`."""

    pid: int

    def __init__(self, local_rank: int, folder: Path) -> None:
        self.local_rank, self.folder = local_rank, folder

    def status(self) -> int | None:
        raise NotImplementedError

    def send_signal(self, number: int) -> None:
        if self.status() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def result(self) -> Any:
        """Called once it has ended."""

    def failure(self) -> ProcessFailure | None:
        if not (status := self.status()):
            return None
        trace = self.folder / "error.txt"
        return ProcessFailure(self.local_rank, self.pid, status, trace.read_text() if trace.exists() else "")


def _streams(choice: int | Mapping[int, int], local_rank: int) -> int:
    return choice.get(local_rank, 0) if isinstance(choice, Mapping) else choice


def _copy_lines(source: IO[bytes], log: Path, console: IO[bytes], prefix: bytes) -> None:
    with source, log.open("wb", buffering=0) as file:
        for line in source:
            file.write(line)
            console.write(prefix + line)
            console.flush()


class CommandWorker(Worker):
    def __init__(
        self, config: LaunchConfig, local_rank: int, folder: Path, command: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        super().__init__(local_rank, folder)
        is_shown = config.local_ranks_filter is None or local_rank in config.local_ranks_filter
        teed = _streams(config.tee, local_rank) if is_shown else 0
        logged = _streams(config.redirects, local_rank) | _streams(config.tee, local_rank) if is_shown else 3
        with contextlib.ExitStack() as files:
            stdout, stderr = (
                subprocess.PIPE
                if teed & stream
                else files.enter_context((folder / name).open("wb"))
                if logged & stream
                else None
                for stream, name in _LOG_NAMES.items()
            )
            tied = functools.partial(end_with_parent, os.getpid())
            # In a session of its own, it gets a Ctrl-C once, from us, and its children can be signalled with it.
            self.process = subprocess.Popen(
                command, env=variables, stdout=stdout, stderr=stderr, preexec_fn=tied, start_new_session=True
            )
        self.pid = self.process.pid
        template = string.Template(config.log_line_prefix_template or "[${role_name}${local_rank}]:")
        prefix = template.safe_substitute(role_name=config.role, local_rank=local_rank, rank=variables.get("RANK"))
        pipes = zip(
            (self.process.stdout, self.process.stderr), _LOG_NAMES.values(), (sys.stdout, sys.stderr), strict=True
        )
        self.copiers = [
            threading.Thread(
                target=_copy_lines, args=(pipe, folder / name, console.buffer, prefix.encode()), daemon=True
            )
            for pipe, name, console in pipes
            if pipe is not None
        ]
        for copier in self.copiers:
            copier.start()

    def status(self) -> int | None:
        return self.process.poll()

    def send_signal(self, number: int) -> None:
        if self.status() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def result(self) -> None:
        for copier in self.copiers:
            copier.join(1)  # A child that the rank left behind may hold the pipe open.


def _call(function: Callable[..., Any], args: Sequence[Any], variables: Mapping[str, str], folder: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)  # A forked child has the agent's handlers.
    end_with_parent(os.getppid())
    os.environ.clear()
    os.environ.update(variables)
    (folder / "result.pickle").write_bytes(pickle.dumps(record(function)(*args)))


class FunctionWorker(Worker):
    def __init__(
        self,
        config: LaunchConfig,
        local_rank: int,
        folder: Path,
        function: Callable[..., Any],
        args: Sequence[Any],
        variables: Mapping[str, str],
    ) -> None:
        super().__init__(local_rank, folder)
        if config.redirects or config.tee or config.local_ranks_filter is not None:
            raise NotImplementedError("only a command's output can be redirected, not a function's.")
        make: Any = multiprocessing.get_context(config.start_method)
        self.process = make.Process(target=_call, args=(function, args, variables, folder))
        self.process.start()
        self.pid = self.process.pid

    def status(self) -> int | None:
        return self.process.exitcode

    def result(self) -> Any:
        return None if self.status() else pickle.loads((self.folder / "result.pickle").read_bytes())


def stop(workers: Sequence[Worker], first_signal: int, seconds: float) -> None:
    """Signal those that are still running, and kill any that have not ended after `seconds`."""
    for number, patience in ((first_signal, seconds), (signal.SIGKILL, float("inf"))):
        for worker in workers:
            worker.send_signal(number)
        for _ in attempts(patience):
            if all(worker.status() is not None for worker in workers):
                return
