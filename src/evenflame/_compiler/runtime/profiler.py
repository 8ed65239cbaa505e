"""Time each kernel launch."""

from __future__ import annotations

import json
import os
import threading
from typing import NamedTuple, Self

from evenflame._codegen import program
from evenflame._core.files import write_atomically


class KernelEvent(NamedTuple):
    """One launch. `node` is what it was launched for, if that is part of a graph. Times are in seconds."""

    kernel: str
    node: str
    detail: str
    start: float
    duration: float
    thread: int


class profile:
    """`with profile() as run:` times every kernel that any thread launches, compiled or eager.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> with ef.compiler.profile() as run:
        ...     y = model(x)
        >>> len(run.events) > 0
        True
        >>> text = run.table(row_limit=5)
    """

    __module__ = "evenflame.compiler"

    def __init__(self) -> None:
        self.events: list[KernelEvent] = []

    def __enter__(self) -> Self:
        if program.stopwatch.report is not None:
            raise RuntimeError("profile: another profile is already running.")
        program.stopwatch.report = self._record
        return self

    def __exit__(self, *exception: object) -> None:
        program.stopwatch.report = None

    def _record(self, kernel: str, label: tuple[str, str], start: float, stop: float) -> None:
        self.events.append(KernelEvent(kernel.lstrip("_"), *label, start, stop - start, threading.get_native_id()))

    def table(self, *, group_by_shape: bool = False, row_limit: int | None = None) -> str:
        """Return the total time of each kernel under each kind of node, longest first."""
        groups: dict[tuple[str, str], list[float]] = {}
        for event in self.events:
            node = f"{event.node} {event.detail}" if group_by_shape else event.node
            groups.setdefault((event.kernel, node.strip()), []).append(event.duration)
        total = sum(event.duration for event in self.events)
        lines = [f"{'total ms':>10} {'share':>6} {'calls':>6} {'each us':>10}  {'kernel':<22} node"]
        for (kernel, node), times in sorted(groups.items(), key=lambda group: -sum(group[1]))[:row_limit]:
            spent = sum(times)
            figures = f"{spent * 1e3:10.3f} {spent / total:6.1%} {len(times):6} {spent / len(times) * 1e6:10.1f}"
            lines.append(f"{figures}  {kernel:<22} {node}".rstrip())
        return "\n".join([*lines, f"{total * 1e3:10.3f} {'':6} {len(self.events):6} {'':10}  all"])

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file that Perfetto and chrome://tracing open."""
        origin = min((event.start for event in self.events), default=0)
        events = [
            {"name": x.kernel, "cat": x.node or "eager", "ph": "X", "pid": os.getpid(), "tid": x.thread}
            | {"ts": (x.start - origin) * 1e6, "dur": x.duration * 1e6, "args": {"node": x.node, "shapes": x.detail}}
            for x in self.events
        ]
        write_atomically(path, [json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()])

    def __str__(self) -> str:
        return self.table()
