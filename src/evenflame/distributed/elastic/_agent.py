"""One machine's part of a job: start its ranks, watch them, and go on to the next attempt if any rank fails."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evenflame.distributed._environment import Seat
from evenflame.distributed._launch import as_rank, environment_for, under_mpiexec
from evenflame.distributed._startup import library
from evenflame.distributed.elastic._config import LaunchConfig
from evenflame.distributed.elastic._membership import GROWING, Attempt, Membership
from evenflame.distributed.elastic._workers import CommandWorker, FunctionWorker, Worker, stop
from evenflame.distributed.elastic.multiprocessing import ChildFailedError, ProcessFailure, SignalException

_SECONDS_FOR_OTHER_NODES_TO_FINISH = 300


def _say(words: str) -> None:
    print(f"evenflame: {words}.", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _signals_raise(names: str) -> Iterator[None]:
    def interrupt(number: int, frame: object) -> None:
        raise SignalException(f"the launcher got signal {number}.", signal.Signals(number))

    wanted = [name.strip() for name in names.split(",") if name.strip()]
    if unknown := [name for name in wanted if name not in signal.Signals.__members__]:
        raise ValueError(f"these are not signals: {unknown}.")
    is_main = threading.current_thread() is threading.main_thread()
    before = {signal.Signals[name]: signal.signal(signal.Signals[name], interrupt) for name in wanted if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _needs_mpiexec() -> bool:
    try:
        return library.is_open_mpi()
    except RuntimeError:
        return False  # There is no MPI, which a rank will report if it needs any.


class Agent:
    def __init__(self, config: LaunchConfig, entrypoint: Callable[..., Any] | str, args: Sequence[Any]) -> None:
        self.config, self.entrypoint, self.args = config, entrypoint, args
        self.environment = environment_for(config.nproc_per_node)
        self.name = getattr(entrypoint, "__name__", "the job")

    def run(self) -> dict[int, Any]:
        """Return the result of each of this machine's ranks."""
        config = self.config
        with _signals_raise(config.signals_to_handle), self._log_folder() as logs:
            membership = Membership(config)
            try:
                while (attempt := membership.next_attempt()) is not None:
                    first_rank = sum(node.ranks for node in attempt.nodes[: attempt.own])
                    workers: list[Worker] = []
                    ending, failures = self._run_attempt(membership, attempt, first_rank, logs, workers)
                    results = {first_rank + worker.local_rank: worker.result() for worker in workers}
                    if ending is None:
                        return results
                    if ending != GROWING and membership.failures >= config.max_restarts:
                        raise ChildFailedError(self.name, failures, ending)
                    _say(f"restarting, because {ending}")
                return {}
            finally:
                membership.leave()

    @contextlib.contextmanager
    def _log_folder(self) -> Iterator[Path]:
        config = self.config
        if not (config.log_dir or config.redirects or config.tee or config.local_ranks_filter is not None):
            with tempfile.TemporaryDirectory(prefix="evenflame-") as folder:
                yield Path(folder)
            return
        if config.log_dir:
            os.makedirs(config.log_dir, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=f"{config.run_id.replace(os.sep, '_') or 'none'}_", dir=config.log_dir)
        if not config.log_dir:
            _say(f"logs are in {folder}")
        yield Path(folder)

    def _run_attempt(
        self, membership: Membership, attempt: Attempt, first_rank: int, logs: Path, workers: list[Worker]
    ) -> tuple[str | None, dict[int, ProcessFailure]]:
        last_signal: int = signal.SIGTERM
        try:
            workers.extend(self._start(membership, attempt, first_rank, logs / f"attempt_{attempt.number}"))
            return self._watch(attempt, first_rank, workers)
        except SignalException as error:
            last_signal = error.sigval
            raise
        finally:
            stop(workers, last_signal, self.config.shutdown_timeout)

    def _start(self, membership: Membership, attempt: Attempt, first_rank: int, logs: Path) -> Iterator[Worker]:
        config, size = self.config, sum(node.ranks for node in attempt.nodes)
        shared = self.environment | {
            "GROUP_RANK": str(attempt.own),
            "GROUP_WORLD_SIZE": str(len(attempt.nodes)),
            "ROLE_NAME": config.role,
            "ROLE_WORLD_SIZE": str(size),
            "MASTER_ADDR": attempt.nodes[0].address,
            "MASTER_PORT": str(attempt.nodes[0].port),
            "TORCHELASTIC_RUN_ID": config.run_id,
            "TORCHELASTIC_RESTART_COUNT": str(membership.failures),
            "TORCHELASTIC_MAX_RESTARTS": str(config.max_restarts),
            "TORCHELASTIC_USE_AGENT_STORE": str(membership.is_static and membership.shared is not None),
        }
        command = [str(self.entrypoint), *map(str, self.args)]
        is_python = command[0] == sys.executable and command[1:2] in (["-m"], ["--"])
        if is_python:
            shared["PYTHONUNBUFFERED"] = "1"
        for local_rank in range(config.nproc_per_node):
            (folder := logs / str(local_rank)).mkdir(parents=True)
            seat = Seat(first_rank + local_rank, size, local_rank, config.nproc_per_node)
            own = {"ROLE_RANK": str(seat.rank), "TORCHELASTIC_ERROR_FILE": str(folder / "error.txt")}
            variables = shared | seat.variables() | own
            if callable(self.entrypoint):
                yield FunctionWorker(config, local_rank, folder, self.entrypoint, self.args, variables)
            elif is_python and len(attempt.nodes) == 1 and size > 1 and _needs_mpiexec():
                yield CommandWorker(config, local_rank, folder, *under_mpiexec(size, command, variables))
                return
            else:
                yield CommandWorker(config, local_rank, folder, as_rank(command) if is_python else command, variables)

    def _watch(
        self, attempt: Attempt, first_rank: int, workers: Sequence[Worker]
    ) -> tuple[str | None, dict[int, ProcessFailure]]:
        """Wait until all ranks have succeeded, or return why not."""
        deadline = None
        while True:
            has_succeeded = all(worker.status() == 0 for worker in workers)
            # A rank that only follows another into failure exits with status 1, and keeps no traceback.
            found = filter(None, (worker.failure() for worker in workers))
            ordered = sorted(found, key=lambda failure: (failure.exitcode == 1, not failure.message))
            if failures := {first_rank + failure.local_rank: failure for failure in ordered}:
                return attempt.give_up(f"rank {next(iter(failures))} {ordered[0]}"), failures
            if has_succeeded and deadline is None:
                attempt.finish()
                deadline = time.monotonic() + _SECONDS_FOR_OTHER_NODES_TO_FINISH
            if deadline is not None and (attempt.is_finished() or time.monotonic() > deadline):
                return None, {}
            if (ending := attempt.ending()) is not None:
                return ending, {}
            time.sleep(self.config.monitor_interval)
