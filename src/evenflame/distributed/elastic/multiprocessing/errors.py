"""How an agent reports the failure of its ranks."""

from __future__ import annotations

import functools
import os
import signal
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

__all__ = ["ChildFailedError", "ProcessFailure", "record"]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass
class ProcessFailure:
    """How a rank ended. A negative `exitcode` is a signal, and `message` holds any traceback that `record` kept."""

    local_rank: int
    pid: int
    exitcode: int
    message: str = ""

    def __str__(self) -> str:
        if self.exitcode < 0:
            return f"was killed by signal {-self.exitcode} ({signal.strsignal(-self.exitcode)})"
        return f"exited with status {self.exitcode}"


class ChildFailedError(Exception):
    """The job `name` failed. `failures` are this machine's, by global rank, with the likeliest cause first."""

    def __init__(self, name: str, failures: Mapping[int, ProcessFailure], reason: str = "") -> None:
        self.name, self.failures = name, dict(failures)
        traces = [failure.message for failure in self.failures.values() if failure.message]
        super().__init__("\n".join([f"{name} failed: {reason}.", *traces[:1]]))

    def get_first_failure(self) -> tuple[int, ProcessFailure]:
        """Return the rank that probably failed first, and how."""
        return next(iter(self.failures.items()))


def record(fn: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Decorate a program's main function, so that the agent's report of its failure has the traceback."""

    @functools.wraps(fn)
    def recording(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return fn(*args, **kwargs)
        except Exception:
            if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
                Path(path).write_text(traceback.format_exc())
            raise

    return recording
