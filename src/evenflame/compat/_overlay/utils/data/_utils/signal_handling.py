"""Loaders also find a dead worker by polling, so no signal handler is set."""

from typing import Any


def _set_worker_pids(*arguments: Any) -> None:
    pass


_remove_worker_pids = _set_SIGCHLD_handler = _set_worker_signal_handlers = _set_worker_pids
