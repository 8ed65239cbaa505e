"""Record a thread's calls instead of running them.

Results are ordinary tensors whose storages have no memory yet, so Python, autograd and hooks work as ever. The
record is made of hashable pieces, so that the same calls on the same types find the same compiled plan.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.ir.primitives import stays_within
from evenflame._core.execution import KernelRunner, Runner, ViewRunner
from evenflame._core.interpreters import LazyTracer
from evenflame._core.storage import Pending, Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import CPU, TensorType
from evenflame._ops.views import AsStrided

_new_object = object.__new__


def pending_tensor(type: TensorType, source: LazyTracer) -> Tensor:
    storage = _new_object(Pending)
    storage.size, storage.version, storage.source, storage.derived = type.extent, 0, source, None
    storage.escaped = storage.read_only = False
    return make_tensor(storage, 0, type)


class Window(NamedTuple):
    """A step that brings in a tensor which no recorded call made."""

    type: TensorType
    storage: int
    offset: int | None
    """None in a storage that came from outside, where the offset may differ from one run to the next."""


class Calls:
    """`steps` holds `Window`s, and calls as a runner followed by the numbers of its tensors.

    Tensors are numbered as steps bring them in or make them. A call that writes lists its targets last.
    """

    steps: list[tuple[Any, ...]]

    def _recipes(self) -> Iterator[Any]:
        return (step[0].recipe for step in self.steps if type(step[0]) is KernelRunner)

    def has_effects(self) -> bool:
        return any(primitive.has_effect for primitive, *_ in self._recipes())

    def draw_positions(self) -> Iterator[int]:
        """Which of `numbers` are the seeds and counts of random draws."""
        count = 0
        for primitive, types, *_ in self._recipes():
            count += sum(x is not None and x.is_number for x in types)
            if primitive.takes_draw and types[-1] is not None:
                yield from (count - 2, count - 1)


class Trace(Calls, LazyTracer):
    """Numbers each call as it is made."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Another thread may ask for a result's memory.
        self.clear()

    def clear(self) -> None:
        self.steps = []
        self.numbers: list[float] = []
        self.externals: list[Tensor] = []
        """One for each `Window` on a storage from outside."""
        self.storages: list[Storage] = []
        self.slots: dict[int, int] = {}
        """From the id of each of `storages` to its position."""
        self.written: set[int] = set()
        self.tensor_count = 0
        self.tensors: dict[Any, int] = {}

    def trace(self, runner: Runner, operands: Sequence[Any]) -> Any:
        if type(runner) is KernelRunner:
            if (admitted := self.admitted(operands)) is None:
                return self.run_now(runner.run, operands)
            with self.lock:
                self._add_step(runner, admitted)
                if runner.single is not None:
                    return self._new_result(runner.single)
                return tuple(map(self._new_result, runner.output_types))
        if type(runner) is not ViewRunner:
            return runner.run(operands) if type(runner) is Runner else self.run_now(runner.run, operands)
        views, (x,) = self.views(runner, operands), operands
        if self.can_defer(x) and not (type(runner.view) is AsStrided and self._leaves(runner.view, x)):
            with self.lock:
                self._add_step(runner, operands)
                for view in views if runner.single is None else (views,):
                    self.number(view)
        return views

    def trace_write(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        is_deferrable = type(runner) is KernelRunner and all(map(self.can_defer, targets))
        if is_deferrable and (admitted := self.admitted(operands)) is not None:
            with self.lock:
                self._add_step(runner, (*admitted, *targets))
                self.written.update([self.slots[id(x._storage)] for x in targets])
        elif type(runner) is not Runner:
            self.run_now(runner.fill, operands, targets)

    def views(self, runner: ViewRunner, operands: Sequence[Any]) -> Any:
        return runner.run(operands)

    def _leaves(self, view: AsStrided, x: Tensor) -> bool:
        """Whether a view of a tensor from outside reaches beyond that tensor, and so is a tensor from outside too."""
        return not (self.made(x._storage) or self.holds_whole(x._storage) or stays_within(view, x._type))

    def holds_whole(self, storage: Storage) -> bool:
        """Whether the first window on a storage from outside is known to be all of it."""
        return False

    def can_defer(self, x: Tensor) -> bool:
        """Whether views of the tensor, and writes to it, can be recorded."""
        return x._type.place is CPU

    def admitted(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        """The operands, or stand-ins that can safely be read later, or None if the call must run now."""
        return operands

    def run_now(self, run: Any, *arguments: Any) -> Any:
        """Deal with a call that cannot be recorded."""
        raise NotImplementedError

    def _add_step(self, runner: Runner, operands: Sequence[Any]) -> None:
        step: list[Any] = [runner]
        for x in operands:
            if isinstance(x, Tensor):
                step.append(self.find(x))
            elif x is not None:
                self.numbers.append(x)
        self.steps.append(tuple(step))

    def find(self, x: Tensor) -> int:
        """The tensor's number, after bringing it in if need be."""
        known = self.tensors.get((id(x._storage), x._offset, x._type))
        return self.bring_in(x) if known is None else known

    def bring_in(self, x: Tensor) -> int:
        storage = x._storage
        if (slot := self.slots.get(id(storage))) is None:
            slot = self._add_storage(storage)
        if self.made(storage):
            self.steps.append(Window(x._type, slot, x._offset))
        else:
            self.steps.append(Window(x._type, slot, None))
            # A copy, since `x` itself may be rebound.
            self.externals.append(make_tensor(storage, x._offset, x._type))
        return self.number(x)

    def number(self, x: Tensor) -> int:
        number = self.tensor_count
        self.tensor_count = number + 1
        self.tensors.setdefault((id(x._storage), x._offset, x._type), number)
        return number

    def made(self, storage: Storage) -> bool:
        return type(storage) is Pending and storage.source is self

    def _add_storage(self, storage: Storage) -> int:
        slot = self.slots[id(storage)] = len(self.storages)
        self.storages.append(storage)
        return slot

    def _new_result(self, type: TensorType) -> Tensor:
        result = pending_tensor(type, self)
        self._add_storage(result._storage)
        self.number(result)
        return result

    def name_of(self, x: Tensor) -> str:
        return ""

    def reachable(self) -> tuple[int, ...]:
        """The slots of the storages that were made here and that something else still refers to."""
        counts = list(map(sys.getrefcount, self.storages))
        return tuple(slot for slot, count in enumerate(counts) if count > _ALONE and self.made(self.storages[slot]))


_ALONE = next(map(sys.getrefcount, [object()]))
