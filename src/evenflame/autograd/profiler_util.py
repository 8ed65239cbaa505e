"""A profile's events, their averages, and the tables and files made of them. Times are in microseconds."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evenflame._core.files import write_atomically
from evenflame.autograd._tables import bytes_text, text_table, time_text

__all__ = ["EventList", "FunctionEvent", "FunctionEventAvg", "Interval"]


@dataclass
class Interval:
    """When an event began and ended, counted from the start of its profile."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class _Figures:
    cpu_time_total: float
    count: int

    # Programs that also run on accelerators read and sort by these.
    device_time = device_time_total = self_device_time_total = 0.0
    cuda_time = cuda_time_total = self_cuda_time_total = 0.0
    device_memory_usage = self_device_memory_usage = cuda_memory_usage = self_cuda_memory_usage = 0
    is_async = is_remote = False

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def cpu_time_str(self) -> str:
        return time_text(self.cpu_time)

    @property
    def cpu_time_total_str(self) -> str:
        return time_text(self.cpu_time_total)


@dataclass(eq=False)
class FunctionEvent(_Figures):
    """One call of an operator, a step of the backward pass, a node of a compiled graph, or a labelled range."""

    id: int
    name: str
    thread: int
    time_range: Interval
    cpu_parent: FunctionEvent | None = field(default=None, repr=False)
    cpu_children: list[FunctionEvent] = field(default_factory=list, repr=False)
    input_shapes: Any = ()
    stack: list[str] = field(default_factory=list)
    self_cpu_memory_usage: int = 0
    """The bytes of the tensors that it made, and its children did not."""
    flops: int = 0
    is_user_annotation: bool = False
    count = 1

    @property
    def key(self) -> str:
        return "ProfilerStep*" if self.name.startswith("ProfilerStep#") else self.name

    @property
    def cpu_time_total(self) -> float:  # type: ignore[override]
        return self.time_range.elapsed_us()

    @property
    def self_cpu_time_total(self) -> float:
        return self.cpu_time_total - sum(child.cpu_time_total for child in self.cpu_children)

    @property
    def cpu_memory_usage(self) -> int:
        return self.self_cpu_memory_usage + sum(child.cpu_memory_usage for child in self.cpu_children)


_ADDED = ("count", "cpu_time_total", "self_cpu_time_total", "cpu_memory_usage", "self_cpu_memory_usage", "flops")


@dataclass(eq=False)
class FunctionEventAvg(_Figures):
    """The totals of the events that share a key."""

    key: str = ""
    count: int = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    flops: int = 0
    input_shapes: Any = ""
    stack: list[str] = field(default_factory=list)
    is_user_annotation: bool = False
    cpu_parent = None

    def add(self, other: FunctionEvent | FunctionEventAvg) -> FunctionEventAvg:
        for name in _ADDED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    __iadd__ = add


def _shortened(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: max(width - 3, 0)] + "..."


class EventList(list[Any]):
    """Events in the order in which they began, or their averages."""

    @property
    def self_cpu_time_total(self) -> float:
        return float(sum(event.self_cpu_time_total for event in self))

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        """Return the totals by name, and if asked by the inputs' shapes and by the innermost callers too."""
        totals: dict[Hashable, FunctionEventAvg] = {}
        for event in self:
            shapes, stack = event.input_shapes if group_by_input_shapes else "", event.stack[:group_by_stack_n]
            if (key := (event.key, str(shapes), *stack)) not in totals:
                totals[key] = FunctionEventAvg(event.key, input_shapes=shapes, stack=stack)
                totals[key].is_user_annotation = event.is_user_annotation
            totals[key].add(event)
        return EventList(totals.values())

    def total_average(self) -> FunctionEventAvg:
        """Return the totals of all events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
    ) -> str:
        """Return the events as text, from the greatest `sort_by`, such as "self_cpu_time_total". -1 shows all rows."""
        events = [event for event in self if not top_level_events_only or event.cpu_parent is None]
        if sort_by is not None:
            if not hasattr(FunctionEventAvg(), sort_by):
                raise AttributeError(f"table: cannot sort by {sort_by!r}. Use cpu_time or one of {', '.join(_ADDED)}.")
            events.sort(key=lambda event: getattr(event, sort_by), reverse=True)
        whole = self.self_cpu_time_total
        columns: dict[str, Any] = {
            "Name": lambda x: _shortened(x.key, max_name_column_width),
            "Self CPU %": lambda x: f"{x.self_cpu_time_total / (whole or 1):.2%}",
            "Self CPU": lambda x: time_text(x.self_cpu_time_total),
            "CPU total %": lambda x: f"{x.cpu_time_total / (whole or 1):.2%}",
            "CPU total": lambda x: x.cpu_time_total_str,
            "CPU time avg": lambda x: x.cpu_time_str,
        }
        if any(x.cpu_memory_usage for x in events):
            columns["CPU Mem"] = lambda x: bytes_text(x.cpu_memory_usage)
            columns["Self CPU Mem"] = lambda x: bytes_text(x.self_cpu_memory_usage)
        columns["# of Calls"] = lambda x: str(x.count)
        if any(x.input_shapes for x in events):
            columns["Input Shapes"] = lambda x: _shortened(str(x.input_shapes or []), max_shapes_column_width)
        if any(x.stack for x in events):
            columns["Source Location"] = lambda x: _shortened(x.stack[0] if x.stack else "", max_src_column_width)
        if any(x.flops for x in events):
            columns["Total MFLOPs"] = lambda x: f"{x.flops / 1e6:.3f}" if x.flops else "--"
        shown = events if row_limit < 0 else events[:row_limit]
        text = text_table(list(columns), [[cell(event) for cell in columns.values()] for event in shown])
        return f"{header + chr(10) if header else ''}{text}\nSelf CPU time total: {time_text(whole)}\n"

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None) -> None:
        """Write a file that Perfetto and chrome://tracing open. It is compressed if its name ends in ".gz"."""
        trace = {**(metadata or {}), "schemaVersion": 1, "displayTimeUnit": "ms", "traceEvents": [*_traced(self)]}
        data = json.dumps(trace).encode()
        write_atomically(path, [gzip.compress(data) if os.fspath(path).endswith(".gz") else data])

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write the folded stacks from which a flame graph is drawn. The profile needs `with_stack=True`."""
        if metric != "self_cpu_time_total":
            raise ValueError(f"export_stacks: the metric must be 'self_cpu_time_total', but got {metric!r}.")
        plain = str.maketrans(" ;\t\n", "____")
        lines = [
            f"{';'.join(x.translate(plain) for x in [*reversed(event.stack), event.key])} {round(spent)}\n"
            for event in self
            if event.stack and (spent := event.self_cpu_time_total) >= 0.5
        ]
        write_atomically(path, ["".join(lines).encode()])


def _traced(events: Iterable[FunctionEvent]) -> Iterable[dict[str, Any]]:
    for event in events:
        details = {"Input Dims": event.input_shapes, "Call stack": event.stack, "flops": event.flops}
        yield {
            "name": event.name,
            "cat": "user_annotation" if event.is_user_annotation else "cpu_op",
            "ph": "X",
            "ts": event.time_range.start,
            "dur": event.cpu_time_total,
            "pid": os.getpid(),
            "tid": event.thread,
            "args": {name: value for name, value in details.items() if value},
        }
