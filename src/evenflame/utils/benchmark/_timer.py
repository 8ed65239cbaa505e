"""Running a statement many times."""

from __future__ import annotations

import contextlib
import enum
import sys
import textwrap
import timeit
from collections.abc import Callable, Iterator
from typing import Any

from evenflame._codegen.threads import get_num_threads, set_num_threads
from evenflame.utils.benchmark._measurement import Measurement, TaskSpec

timer = timeit.default_timer

_SHORTEST_BLOCK = 1e-3
"""In seconds. Reading the clock then costs a ten-thousandth of a block."""


class Language(enum.Enum):
    """What a statement is written in. Only Python can be timed."""

    PYTHON = 0
    CPP = 1


@contextlib.contextmanager
def set_torch_threads(n: int) -> Iterator[None]:
    """Use `n` threads inside a block."""
    before = get_num_threads()
    try:
        set_num_threads(n)
        yield
    finally:
        set_num_threads(before)


class Timer:
    """Time a statement. It runs a few times first, so that generating its kernels does not count.

    Args:
        stmt: the code to time. It sees `torch`, which is evenflame, and `globals`.
        setup: code that runs before each block of runs, and is not timed.
        label: the title of the table in which `Compare` shows it.
        sub_label: its row there.
        description: its column there.
        env: tells apart results from several set-ups.
        num_threads: how many threads it runs on.

    Example:
        >>> timer = ef.utils.benchmark.Timer("x @ x", globals={"x": ef.ones(8, 8)})
        >>> 0 < timer.timeit(100).mean < 1
        True
    """

    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        global_setup: str = "",
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
        language: Language | str = Language.PYTHON,
    ) -> None:
        if language not in (Language.PYTHON, "py", "python") or global_setup:
            raise NotImplementedError("Timer: only Python can be timed, so there is no global_setup either.")
        if not isinstance(stmt, str):
            raise ValueError(f"Timer: stmt must be source code, but got {type(stmt).__name__}. Pass it in globals.")
        stmt, setup = (textwrap.dedent(source).strip() for source in (stmt, setup))
        names = {"torch": sys.modules["evenflame"], **(globals or {})}
        self._timer = timeit.Timer(stmt, setup, timer, names)
        self._task_spec = TaskSpec(stmt, setup, "", label, sub_label, description, env, num_threads)

    def timeit(self, number: int = 1_000_000) -> Measurement:
        """Return the time of one block of `number` runs."""
        with set_torch_threads(self._task_spec.num_threads):
            self._timer.timeit(max(number // 100, 2))
            return Measurement(number, [self._timer.timeit(number)], self._task_spec)

    def blocked_autorange(
        self, callback: Callable[[int, float], Any] | None = None, min_run_time: float = 0.2
    ) -> Measurement:
        """Time blocks of runs until `min_run_time` seconds are spent. `callback` gets each one's runs and time."""
        return self._repeat(lambda so_far, spent: spent >= min_run_time, callback)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: Callable[[int, float], Any] | None = None,
    ) -> Measurement:
        """Time blocks of runs until their interquartile range is under `threshold` times their median."""

        def is_enough(so_far: Measurement, spent: float) -> bool:
            is_steady = len(so_far.raw_times) > 3 and spent >= min_run_time and so_far.meets_confidence(threshold)
            return is_steady or spent >= max_run_time

        return self._repeat(is_enough, callback)

    def _repeat(
        self, is_enough: Callable[[Measurement, float], bool], callback: Callable[[int, float], Any] | None
    ) -> Measurement:
        with set_torch_threads(self._task_spec.num_threads):
            self._timer.timeit(2)
            number = 1
            while self._timer.timeit(number) < _SHORTEST_BLOCK and number < 10**8:
                number *= 10
            result, spent = Measurement(number, [], self._task_spec), 0.0
            while not result.raw_times or not is_enough(result, spent):
                result.raw_times.append(time := self._timer.timeit(number))
                spent += time
                if callback is not None:
                    callback(number, time)
            return result
