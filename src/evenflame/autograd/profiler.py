"""Time the operators that a thread calls. `evenflame.profiler` adds schedules for long runs."""

from __future__ import annotations

import contextlib
import os
from typing import Any, NoReturn, Self

from evenflame._core.modes import modes
from evenflame._core.purity import pure
from evenflame.autograd._timeline import Timeline
from evenflame.autograd.profiler_util import EventList, FunctionEvent, FunctionEventAvg

__all__ = ["EventList", "emit_itt", "emit_nvtx", "profile", "record_function"]


class profile:
    """Record an event for each operator, each step of a backward pass and each node of a compiled graph.

    Args:
        enabled: False makes the block do nothing.
        record_shapes: keep the shapes of each operator's arguments.
        with_flops: count the operations of products and convolutions.
        profile_memory: count the bytes of the tensors that each event makes.
        with_stack: keep the lines of the program that each call came from.

    Example:
        >>> with ef.autograd.profiler.profile() as run:
        ...     y = ef.ones(4).exp()
        >>> [event.name for event in run.function_events]
        ['aten::ones', 'aten::exp']
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: Any = None,
        acc_events: bool = False,
    ) -> None:
        self.enabled, self.acc_events = enabled, acc_events
        self.record_shapes, self.with_flops = record_shapes or with_flops, with_flops
        self.profile_memory, self.with_stack = profile_memory, with_stack
        self._timeline: Timeline | None = None
        self._events: EventList | None = None

    def __enter__(self) -> Self | None:
        if not self.enabled:
            return None
        timeline = Timeline(
            shapes=self.record_shapes, stacks=self.with_stack, flops=self.with_flops, memory=self.profile_memory
        )
        timeline.start()
        self._timeline = timeline
        return self

    def __exit__(self, *exception: object) -> None:
        if self._timeline is not None:
            self._timeline.stop()
            earlier = self._events if self.acc_events and self._events else []
            self._events, self._timeline = EventList([*earlier, *self._timeline.events]), None

    @property
    def function_events(self) -> EventList:
        if self._events is None:
            raise RuntimeError("the profile has no events until its block has ended.")
        return self._events

    @property
    def self_cpu_time_total(self) -> float:
        return self.function_events.self_cpu_time_total

    def table(self, *args: Any, **kwargs: Any) -> str:
        """Return every event as text, with the arguments of `EventList.table`."""
        return self.function_events.table(*args, **kwargs)

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        """Return the totals by name, and if asked by the inputs' shapes and by the innermost callers too."""
        return self.function_events.key_averages(group_by_input_shape, group_by_stack_n)

    def total_average(self) -> FunctionEventAvg:
        """Return the totals of all events."""
        return self.function_events.total_average()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file that Perfetto and chrome://tracing open."""
        self.function_events.export_chrome_trace(path)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write the folded stacks from which a flame graph is drawn."""
        if not self.with_stack:
            raise RuntimeError("export_stacks: the profile needs with_stack=True.")
        self.function_events.export_stacks(path, metric)

    def __str__(self) -> str:
        return "<unfinished profile>" if self._events is None else self.table()


@pure
class record_function(contextlib.ContextDecorator):
    """Label a block, or each call of a function, in the profile that is running. With none it does nothing.

    Example:
        >>> with ef.profiler.profile() as run, ef.profiler.record_function("load"):
        ...     x = ef.ones(4)
        >>> [(event.name, len(event.cpu_children)) for event in run.events()]
        [('load', 1), ('aten::ones', 0)]
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args
        self._open: tuple[Timeline, FunctionEvent] | None = None

    def _recreate_cm(self) -> record_function:
        return record_function(self.name, self.args)  # A decorated function may be running several times.

    def __enter__(self) -> Self:
        if (timeline := modes.profiler) is not None:
            self._open = timeline, timeline.begin(self.name)
            self._open[1].is_user_annotation = True
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open is not None:
            (timeline, event), self._open = self._open, None
            timeline.end(event)


class emit_nvtx:
    """Raise, if `enabled`: there is no outside profiler to annotate."""

    def __init__(self, enabled: bool = True, record_shapes: bool = False) -> None:
        if enabled:
            self._refuse()

    def _refuse(self) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} is not supported. Use profile and export_chrome_trace.")

    def __enter__(self) -> None:
        """Nothing to do, since it is not enabled."""

    def __exit__(self, *exception: object) -> None:
        """Nothing to undo."""


class emit_itt(emit_nvtx):
    """Raise, if `enabled`: there is no outside profiler to annotate."""
