"""What was timed, and the statistics of its times. All are in seconds."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

NOISY_SPREAD = 0.1
"""An interquartile range of this share of the median gets a warning."""

_IQR_OF_NORMAL, _Z_OF_90_PERCENT = 1.349, 1.645


def select_unit(t: float) -> tuple[str, float]:
    """Return the name and the length of the unit in which a time reads best."""
    return next(((name, size) for name, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if t >= size), ("ns", 1e-9))


def trim_sigfig(x: float, n: int) -> float:
    """Return `x` rounded to `n` significant figures."""
    return float(f"{x:.{n}g}")


@dataclass(frozen=True)
class TaskSpec:
    """What a `Timer` runs, and the labels by which `Compare` arranges its results."""

    stmt: str
    setup: str
    global_setup: str = ""
    label: str | None = None
    sub_label: str | None = None
    description: str | None = None
    env: str | None = None
    num_threads: int = 1

    @property
    def title(self) -> str:
        return ": ".join(filter(None, [self.label or self.stmt, self.sub_label]))

    def summarize(self) -> str:
        setup = "" if self.setup in ("", "pass") else f"setup: {self.setup}"
        return "\n".join(filter(None, [self.title, self.description, setup]))


_OF_THE_TASK = ("title", *(field.name for field in fields(TaskSpec)))


@dataclass(repr=False)
class Measurement:
    """The times of blocks of `number_per_run` runs each. Its statistics are for one run."""

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec
    metadata: dict[Any, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_TASK:
            return getattr(self.task_spec, name)
        raise AttributeError(f"'Measurement' object has no attribute {name!r}")

    @property
    def times(self) -> list[float]:
        return [time / self.number_per_run for time in self.raw_times]

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)

    @property
    def iqr(self) -> float:
        """The distance between the first and the third quartile."""
        low, high = np.quantile(self.times, [0.25, 0.75])
        return float(high - low)

    @property
    def significant_figures(self) -> int:
        """How many of the median's digits a repeat would probably share, from 1 to 5."""
        error = _Z_OF_90_PERCENT * self.iqr / _IQR_OF_NORMAL / math.sqrt(len(self.raw_times))
        return min(5, max(1, int(math.log10(self.median / error)))) if error and self.median else 5

    def meets_confidence(self, threshold: float = NOISY_SPREAD) -> bool:
        """Return whether the interquartile range is under this share of the median."""
        return self.iqr <= threshold * self.median

    @property
    def has_warnings(self) -> bool:
        return not self.meets_confidence()

    @staticmethod
    def merge(measurements: Iterable[Measurement]) -> list[Measurement]:
        """Return one measurement for each task, with the times of all its repeats."""
        times: dict[TaskSpec, list[float]] = {}
        for measurement in measurements:
            times.setdefault(measurement.task_spec, []).extend(measurement.times)
        return [Measurement(1, repeats, task) for task, repeats in times.items()]

    def __repr__(self) -> str:
        (unit, size), count = select_unit(self.median), len(self.raw_times)
        lines = [f"{'Median: ' if count > 1 else ''}{self.median / size:.2f} {unit}"]
        if count >= 4:
            lines.append(f"IQR:    {self.iqr / size:.2f} {unit}")
        lines.append(f"measurements: {count}, runs in each: {self.number_per_run}, threads: {self.num_threads}")
        if self.has_warnings:
            lines.append(f"WARNING: the interquartile range is {self.iqr / self.median:.1%} of the median.")
        return "\n  ".join([self.task_spec.summarize(), *lines])
