"""The recording of one thread's events.

Operators and the backward pass report to `modes.profiler`, and the nodes of compiled graphs to the stopwatch that
`compiler.profile` uses too. Neither is a mode or an interpreter, so compiled functions replay as they always do.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from evenflame._codegen.program import stopwatch
from evenflame._core.interpreters import Observer, Operands
from evenflame._core.mode_blocks import entered_modes
from evenflame._core.modes import modes
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._ops.flop_counts import multiply_adds
from evenflame.autograd.profiler_util import EventList, FunctionEvent, Interval

_PACKAGE = str(Path(__file__).parent.parent)
_QUERIES = frozenset(
    """
    size stride dim ndimension numel nelement element_size storage_offset data_ptr is_contiguous is_complex
    is_floating_point requires_grad_ backward __len__ __bool__ __int__ __float__ __index__ __repr__ __format__
    """.split()  # noqa: SIM905
)
_SYNTAX = {
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "getitem": "index",
    "setitem": "index_put_",
}
_REFLECTED = frozenset(f"r{name}" for name in "add sub mul truediv floordiv mod pow matmul".split())  # noqa: SIM905


def _operator_name(name: str) -> str:
    if name.startswith("__"):
        name = name.strip("_")
        name = name[1:] if name in _REFLECTED else f"{name[1:]}_" if f"r{name[1:]}" in _REFLECTED else name
    return f"aten::{_SYNTAX.get(name, name)}"


def _shape(x: Any) -> list[Any]:
    if isinstance(x, Tensor):
        return list(x._type.shape)
    return [_shape(item) for item in x if isinstance(item, Tensor)] if type(x) in (list, tuple) else []


def _callers() -> list[str]:
    frame: Any = sys._getframe()
    lines = []
    while frame := frame.f_back:
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            lines.append(f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}")
    return lines


class _Tally(Observer):
    """Gives each primitive's operations and new memory to the innermost event."""

    def __init__(self, timeline: Timeline, counts_flops: bool, counts_memory: bool) -> None:
        self.timeline, self.counts_flops, self.counts_memory = timeline, counts_flops, counts_memory

    def ran(self, primitive: Primitive, operands: Operands, results: tuple[Tensor, ...], wrote: bool) -> None:
        if (event := self.timeline.innermost) is None:
            return
        if self.counts_flops and (found := multiply_adds(primitive, operands, results)):
            event.flops += 2 * found[1]
        if self.counts_memory and not wrote and not hasattr(primitive, "offsets") and modes.stack.tracer is None:
            event.self_cpu_memory_usage += sum(x._type.extent for x in results if not x.is_meta)


class Timeline:
    def __init__(self, *, shapes: bool, stacks: bool, flops: bool, memory: bool) -> None:
        self.events = EventList()
        self.innermost: FunctionEvent | None = None
        self._keeps_shapes, self._keeps_stacks = shapes, stacks
        self._tally = _Tally(self, flops, memory) if flops or memory else None
        self._thread, self._origin = threading.get_native_id(), perf_counter()

    def start(self) -> None:
        if stopwatch.report is not None:
            raise RuntimeError("profile: another profile is already running.")
        stopwatch.report, modes.profiler = self._launched, self
        entered_modes.append(None)
        if self._tally is not None:
            modes.stack = modes.stack.plus(self._tally)

    def stop(self) -> None:
        if modes.profiler is not self:
            raise RuntimeError("profile: only the thread that started a profile can stop it.")
        while self.innermost is not None:
            self.end(self.innermost)
        stopwatch.report = modes.profiler = None
        entered_modes.pop()
        if self._tally is not None:
            modes.stack = modes.stack.minus(self._tally)

    def begin(self, name: str, arguments: Sequence[Any] = ()) -> FunctionEvent:
        event = self.innermost = self._new(name, Interval(0, -1))
        if self._keeps_shapes:
            event.input_shapes = list(map(_shape, arguments))
        if self._keeps_stacks:
            event.stack = _callers()
        event.time_range.start = (perf_counter() - self._origin) * 1e6
        return event

    def end(self, event: FunctionEvent) -> None:
        """End an event, with any inside it that were left open."""
        now = (perf_counter() - self._origin) * 1e6
        while event.time_range.end < 0 and (inner := self.innermost) is not None:
            inner.time_range.end, self.innermost = now, inner.cpu_parent

    def timed(self, name: str, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        event = self.begin(name, arguments)
        try:
            return run(*arguments, **keywords)
        finally:
            self.end(event)

    def operator(self, name: str, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        # While a call is traced its operators only take notes, and `x + y` is one event with the `add` that it calls.
        is_hidden = name in _QUERIES or modes.stack.tracer is not None
        if is_hidden or (self.innermost is not None and self.innermost.name == _operator_name(name)):
            return run(*arguments, **keywords)
        return self.timed(_operator_name(name), run, *arguments, **keywords)

    def _new(self, name: str, time_range: Interval) -> FunctionEvent:
        event = FunctionEvent(len(self.events), name, self._thread, time_range, self.innermost)
        self.events.append(event)
        if self.innermost is not None:
            self.innermost.cpu_children.append(event)
        return event

    def _launched(self, kernel: str, label: tuple[str, str], start: float, stop: float) -> None:
        node, shapes = label
        if node and modes.profiler is self:
            times = Interval((start - self._origin) * 1e6, (stop - self._origin) * 1e6)
            self._new(f"compiled::{node} ({kernel.lstrip('_')})", times).input_shapes = shapes * self._keeps_shapes
