"""Turn a trace, whose calls share and overwrite memory, into a graph, whose values never change.

Each storage has a current value, and each tensor is a chain of views from that. A write makes a new current value,
and a later read of any view replays its chain on it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from evenflame._codegen.symbolic import all_known_equal
from evenflame._compiler.ir.graph import Graph, Input, Operand, Value
from evenflame._compiler.ir.primitives import Relayout, Update, ViewStep
from evenflame._compiler.tracing.trace import Trace, Window
from evenflame._core import dtypes
from evenflame._core.execution import KernelRunner, ViewRunner
from evenflame._core.primitive import View
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType, tensor_type
from evenflame._ops.conversion import Convert, Copy
from evenflame._ops.factories import Full
from evenflame._ops.views import AsStrided, Expand, Reinterpret


@dataclass(eq=False)
class _Memory:
    """What a storage holds now, as the array of `type` that starts at byte `offset`."""

    type: TensorType
    offset: int
    value: Value
    views: dict[Any, Sequence[Value]] = field(default_factory=dict)
    """The results of the views that have been replayed on this value."""


@dataclass(eq=False)
class _Place:
    """A tensor: all of a memory, or a view of another place."""

    memory: _Memory
    type: TensorType
    offset: int
    parent: _Place | None = None
    step: ViewStep | None = None
    call: object = None
    """Shared by the results of one view."""

    @property
    def steps(self) -> tuple[ViewStep, ...]:
        place, steps = self, []
        while place.parent is not None and place.step is not None:
            steps.append(place.step)
            place = place.parent
        return tuple(reversed(steps))


def sources_of(trace: Trace) -> tuple[list[Tensor], tuple[Any, ...]]:
    """The tensors that the graph takes, and for each external window its source and its offset in that.

    That is the windows themselves, except that those on one storage which is written must stay one memory.
    """
    windows = trace.externals
    shared: dict[int, list[Tensor]] = {}
    if trace.written:
        for x in windows:
            if trace.slots[id(x._storage)] in trace.written:
                shared.setdefault(id(x._storage), []).append(x)
        shared = {key: group for key, group in shared.items() if len(group) > 1 or group[0]._type.repeats_elements}
    if not shared:
        return windows, ()
    sources: list[Tensor] = []
    positions: dict[int, int] = {}
    layout: list[tuple[int, int | None]] = []
    for x in windows:
        if id(x._storage) not in shared:
            layout.append((len(sources), None))
            sources.append(x)
            continue
        if id(x._storage) not in positions:
            positions[id(x._storage)] = len(sources)
            sources.append(make_tensor(x._storage, 0, tensor_type(dtypes.uint8, [x._storage.size])))
        layout.append((positions[id(x._storage)], x._offset))
    return sources, (*layout, *(x._type for x in sources))


class Functional:
    """The graph of a trace, still without outputs.

    `source(graph, position, is_written)` gives the value of one of the tensors of `sources_of`, and
    `number(graph, position)` the operand for one of the trace's numbers.
    """

    def __init__(
        self, trace: Trace, source: Callable[[Graph, int, bool], Value], number: Callable[[Graph, int], Operand]
    ) -> None:
        self.graph = Graph()
        self._places: list[_Place] = []
        self._memories: dict[int, _Memory] = {}
        self._number, self._numbers_used, self._slots_used = number, 0, 0
        sources, layout = sources_of(trace)
        origins = iter(layout or [(position, None) for position in range(len(sources))])
        outside: dict[int, tuple[Value, _Memory]] = {}
        for step in trace.steps:
            if type(step) is not Window:
                (self._view if isinstance(step[0], ViewRunner) else self._call)(*step)
            elif step.offset is not None:
                self._places.append(self._window(self._memories[step.storage], step.type, step.offset))
            else:
                self._slots_used = max(self._slots_used, step.storage + 1)
                position, offset = next(origins)
                if position not in outside:
                    value = source(self.graph, position, step.storage in trace.written)
                    outside[position] = value, _Memory(sources[position]._type, 0, value)
                memory = outside[position][1]
                self._places.append(_whole(memory) if offset is None else self._window(memory, step.type, offset))
        for first, memory in outside.values():
            if memory.value is not first:
                assert isinstance(first, Input)
                self.graph.updates[first] = memory.value

    def tensor(self, number: int) -> Value:
        """What a tensor of the trace holds now."""
        return self._read(self._places[number])

    def storage(self, slot: int) -> tuple[Value, TensorType]:
        """What a storage that the trace made holds now, and the layout that its tensors expect."""
        return self._memories[slot].value, self._memories[slot].type

    def _read(self, place: _Place) -> Value:
        memory, chain = place.memory, []
        while place.parent is not None and place.call not in memory.views:
            chain.append(place)
            place = place.parent
        value = memory.value if place.step is None else memory.views[place.call][place.step.result]
        for place in reversed(chain):
            assert place.step is not None and place.parent is not None
            if isinstance(place.step.view, AsStrided):
                (value,) = self.graph.add(Relayout(place.parent.type.strides), value)
            memory.views[place.call] = self.graph.add(place.step.view, value)
            value = memory.views[place.call][place.step.result]
        return value

    def _window(self, memory: _Memory, type: TensorType, offset: int) -> _Place:
        """Any window on a memory, by way of its bytes if the element types differ."""
        place, size = _whole(memory), type.dtype.itemsize
        if type.dtype is not memory.type.dtype:
            elements = memory.type.extent // max(size, memory.type.dtype.itemsize)
            count = elements * max(size // memory.type.dtype.itemsize, 1)
            place = _viewed(_viewed(place, AsStrided((count,), (1,), 0)), Reinterpret(type.dtype))
        return _viewed(place, AsStrided(tuple(type.shape), type.strides, (offset - memory.offset) // size))

    def _view(self, runner: ViewRunner, number: int) -> None:
        parent, call = self._places[number], object()
        for result, (skip, type) in enumerate(runner.windows):
            if isinstance(runner.view, AsStrided):
                # It may reach beyond its operand, so it must be taken from the whole.
                place = self._window(parent.memory, type, parent.offset + skip)
            else:
                place = _Place(parent.memory, type, parent.offset + skip, parent, ViewStep(runner.view, result), call)
            self._places.append(place)

    def _call(self, runner: KernelRunner, *numbers: int) -> None:
        primitive, types, _, destinations = runner.recipe
        places = iter([self._places[number] for number in numbers])
        operands = [
            None if x is None else self._next_number() if x.is_number else self._read(next(places)) for x in types
        ]
        if isinstance(primitive, Copy):
            results: Sequence[Value] = [self._copied(operands[1], runner.output_types[0])]
        else:
            results = self.graph.add(primitive, *operands, types=runner.output_types)
        for value, type in zip(results, runner.output_types, strict=True):
            if destinations is not None:
                self._write(next(places), value)
                continue
            memory = self._memories[self._slots_used] = _Memory(type, 0, value)
            self._slots_used += 1
            self._places.append(_whole(memory))

    def _next_number(self) -> Operand:
        self._numbers_used += 1
        return self._number(self.graph, self._numbers_used - 1)

    def _copied(self, source: Operand, type: TensorType) -> Value:
        """Without the tensor that `copy_` overwrites, whose old values nothing then has to make."""
        if not isinstance(source, Value) or source.type.is_number:
            return self.graph.add(Full(type), source)[0]
        if not all_known_equal(source.type.shape, type.shape):
            (source,) = self.graph.add(Expand(tuple(type.shape)), source)
        return source if source.type.dtype is type.dtype else self.graph.add(Convert(type.dtype), source)[0]

    def _write(self, place: _Place, value: Value) -> None:
        if value.type.dtype is not place.type.dtype:
            (value,) = self.graph.add(Convert(place.type.dtype), value)
        memory = place.memory
        if place.parent is not None:
            (value,) = self.graph.add(Update(memory.type.strides, place.steps), memory.value, value)
        memory.value, memory.views = value, {}


def _whole(memory: _Memory) -> _Place:
    return _Place(memory, memory.type, memory.offset)


def _viewed(parent: _Place, view: View) -> _Place:
    (skip,) = view.offsets(parent.type) or (0,)
    offset = parent.offset + skip * parent.type.dtype.itemsize
    return _Place(parent.memory, view.infer(parent.type), offset, parent, ViewStep(view, 0), object())
