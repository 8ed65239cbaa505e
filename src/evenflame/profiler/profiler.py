"""A profile that records only the steps of a long run that a schedule chooses."""

from __future__ import annotations

import enum
import json
import os
import socket
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from evenflame.autograd import profiler as _autograd
from evenflame.autograd.profiler_util import EventList

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "kineto_available",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerActivity = enum.Enum("ProfilerActivity", ["CPU", "XPU", "MTIA", "CUDA", "HPU", "PrivateUse1"], start=0)
ProfilerActivity.__doc__ = "What to profile. Only `CPU` has events."


class ProfilerAction(enum.Enum):
    """What a profile does during a step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


_RECORDING = ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE


def kineto_available() -> bool:
    """Return True. Libraries ask this to learn whether `profile`, with its schedules, can be used."""
    return True


def supported_activities() -> set[ProfilerActivity]:
    """Return what can be profiled: the CPU."""
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return a schedule that skips `skip_first` steps, and then cycles: `wait`, `warmup`, and `active` recorded steps.

    Args:
        repeat: how many cycles there are. 0 means no end.
        skip_first_wait: if not 0, the first cycle does not wait.

    Example:
        >>> [ef.profiler.schedule(wait=1, warmup=1, active=2)(step).name for step in range(4)]
        ['NONE', 'WARMUP', 'RECORD', 'RECORD_AND_SAVE']
    """
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("schedule: active must be positive, and no other count may be negative.")
    actions = (wait, ProfilerAction.NONE), (wait + warmup, ProfilerAction.WARMUP)
    length = wait + warmup + active

    def action(step: int) -> ProfilerAction:
        cycle, position = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or 0 < repeat <= cycle:
            return ProfilerAction.NONE
        return next((action for end, action in actions if position < end), _RECORDING[position == length - 1])

    return action


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """Return an `on_trace_ready` that writes each cycle's trace to a new file in `dir_name`."""

    def write(run: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        run.export_chrome_trace(Path(dir_name) / f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}")

    return write


class profile:
    """Record this thread's operators, backward passes and compiled graphs, inside a block or from `start` to `stop`.

    Args:
        activities: must include `ProfilerActivity.CPU`, if given.
        schedule: tells from the number of a step what to do during it. Call `step()` after each.
        on_trace_ready: is given this profile after each cycle of the schedule, or at the end.
        record_shapes: keep the shapes of each operator's arguments.
        profile_memory: count the bytes of the tensors that each event makes.
        with_stack: keep the lines of the program that each call came from.
        with_flops: count the operations of products and convolutions.
        acc_events: keep the events of earlier cycles too.

    Example:
        >>> with ef.profiler.profile(record_shapes=True) as run:
        ...     y = ef.ones(8, 16) @ ef.ones(16, 4)
        >>> [row.input_shapes for row in run.key_averages(group_by_input_shape=True) if row.key == "aten::matmul"]
        [[[8, 16], [16, 4]]]
        >>> text = run.key_averages().table(sort_by="self_cpu_time_total", row_limit=10)
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[..., Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: Any = None,
        acc_events: bool = False,
        use_cuda: bool | None = None,
    ) -> None:
        self.activities = set(activities or supported_activities())
        if ProfilerActivity.CPU not in self.activities:
            raise RuntimeError("profile: evenflame runs on CPUs only, so activities must include ProfilerActivity.CPU.")
        self.schedule, self.record_steps = schedule or _default_schedule_fn, schedule is not None
        self.on_trace_ready, self.step_num = on_trace_ready, 0
        self.current_action = self.schedule(0)
        self.profiler = _autograd.profile(
            record_shapes=record_shapes,
            with_flops=with_flops,
            profile_memory=profile_memory,
            with_stack=with_stack,
            acc_events=acc_events,
        )
        self._metadata: dict[str, Any] = {}
        self._is_recording = False
        self._step_range: _autograd.record_function | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin, as the `with` block does."""
        self._begin_step()

    def stop(self) -> None:
        """End, as the `with` block does."""
        self._end_step(ends_cycle=True)

    def step(self) -> None:
        """Say that the next step of the program begins."""
        self.step_num += 1
        before, self.current_action = self.current_action, self.schedule(self.step_num)
        self._end_step(ends_cycle=before is ProfilerAction.RECORD_AND_SAVE or self.current_action not in _RECORDING)
        self._begin_step()

    def _begin_step(self) -> None:
        if self.current_action in _RECORDING:
            if not self._is_recording:
                self.profiler.__enter__()
                self._is_recording = True
            if self.record_steps:
                self._step_range = _autograd.record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def _end_step(self, ends_cycle: bool) -> None:
        if self._step_range is not None:
            self._step_range.__exit__()
        if ends_cycle and self._is_recording:
            self._is_recording = False
            self.profiler.__exit__()
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def events(self) -> EventList:
        """Return the events of the last cycle that has ended. There are none if the schedule recorded no step."""
        return (
            EventList() if self.profiler._events is None and not self._is_recording else self.profiler.function_events
        )

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        """Return the totals by name, and if asked by the inputs' shapes and by the innermost callers too."""
        return self.events().key_averages(group_by_input_shape, group_by_stack_n)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file that Perfetto and chrome://tracing open. It is compressed if its name ends in ".gz"."""
        self.events().export_chrome_trace(path, self._metadata)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write the folded stacks from which a flame graph is drawn."""
        self.profiler.export_stacks(path, metric)

    def add_metadata(self, key: str, value: str) -> None:
        """Add a string to the exported trace."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """Add the value that a JSON text spells to the exported trace."""
        self._metadata[key] = json.loads(value)

    preset_metadata_json = add_metadata_json
