"""One call of compiled code, or one backward pass through it: record, then find or make the plan, and run it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.jit.private_copies import PrivateCopies
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.specialization import ConstantChoices, Specialization
from evenflame._compiler.runtime.watching import watching
from evenflame._compiler.tracing.callers import running_operator, user_line
from evenflame._compiler.tracing.functionalization import sources_of
from evenflame._compiler.tracing.lazy_layout import LazyRelayout, as_computed
from evenflame._compiler.tracing.trace import Pending, Trace
from evenflame._core.execution import Runner
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing, modes
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU

MOST_PLANS = 64
_MOST_STEPS = 6000  # A longer record is run in parts, which bounds the time and memory that one plan takes.
_MOST_ARGUMENTS = 5000

_clock = itertools.count()


class GraphBreakError(RuntimeError):
    """Code compiled with `fullgraph=True` needed values before its end."""

    __module__ = "evenflame.compiler"


class PlanCache:
    """All that one compiled function keeps. The plan that was used longest ago makes way for a new one."""

    def __init__(self, backend: Backend | None) -> None:
        self.backend, self.private_copies = backend, PrivateCopies()
        self.plans: dict[tuple[Any, ...], list[Any]] = {}

    def find(self, session: Session, alive: tuple[int, ...], layout: tuple[Any, ...]) -> Specialization:
        keeps_layouts = session.is_training and not session.is_backward
        key = tuple(session.steps), alive, layout, keeps_layouts
        if (entry := self.plans.get(key)) is None:
            session.has_missed = True
            if len(self.plans) >= MOST_PLANS:
                self.plans.pop(min(list(self.plans.items()), key=lambda item: item[1][1])[0], None)
            entry = self.plans[key] = [Specialization(session, alive, self.backend, keeps_layouts), 0]
        entry[1] = next(_clock)
        plan: Specialization = entry[0]
        return plan

    @contextlib.contextmanager
    def tracing_backward(self) -> Iterator[None]:
        with Session(self, is_backward=True):
            yield


class Run(NamedTuple):
    """A record that has been run."""

    plan: Specialization
    choices: ConstantChoices
    sources: Sequence[Tensor]
    numbers: Sequence[float]
    results: list[Storage]


class Session(Trace):
    def __init__(
        self, cache: PlanCache, arguments: Iterable[Tensor] = (), *, is_backward: bool = False, fullgraph: bool = False
    ) -> None:
        super().__init__()
        self.cache, self.is_backward, self.fullgraph = cache, is_backward, fullgraph
        self.arguments = {id(x._storage) for x in arguments}
        self.parameters: set[int] = set()
        self.originals: dict[int, Tensor] = {}
        """From the id of a private copy's storage to the tensor that it is a copy of."""
        self.is_training = is_backward
        self.has_missed = self.was_interrupted = False
        self.last_run: Run | None = None
        self.overwritten: list[Tensor] = []
        """The tensors from outside that were written, once for each time."""
        self._argument_copies: PrivateCopies | None = None

    def __enter__(self) -> Session:
        modes.stack = modes.stack.plus(self)
        return self

    def __exit__(self, *exception: object) -> None:
        modes.stack = modes.stack.minus(self)
        self.flush()

    def for_backward(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        self.is_training = True
        return self.cache.tracing_backward

    def name_of(self, x: Tensor) -> str:
        return watching.names.get(id(self.originals.get(id(x._storage), x)._storage), "")

    def trace_write(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        super().trace_write(runner, operands, targets)
        self.overwritten += [x for x in targets if not self.made(x._storage)]

    def can_defer(self, x: Tensor) -> bool:
        if id(storage := x._storage) in self.slots:
            return True
        if x._type.place is not CPU or storage.escaped:
            return False
        self._meet(x)
        return True

    def _meet(self, x: Tensor) -> None:
        if type(x) is not Tensor:
            self.parameters.add(id(x._storage))
        x._storage.address  # noqa: B018  Another thread's pending result is finished now, outside our lock.

    def admitted(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        if len(self.steps) > _MOST_STEPS or len(self.storages) + len(self.numbers) > _MOST_ARGUMENTS:
            self.finish()
        slots = self.slots
        for at, x in enumerate(operands):
            if not isinstance(x, Tensor) or id(storage := x._storage) in slots:
                continue
            if id(storage) not in self.arguments and (computed := as_computed(x)) is not x:
                self.was_interrupted = True  # A replay would go on reading these values after a write.
                operands = (*operands[:at], computed, *operands[at + 1 :])
                continue
            self._meet(x)
            if storage.escaped:
                if x._type.extent > 4 * x.nbytes:
                    return None  # Too sparse to be worth a copy.
                operands = (*operands[:at], self._private_copy(x), *operands[at + 1 :])
        return operands

    def _private_copy(self, x: Tensor) -> Tensor:
        if id(x._storage) in self.arguments:
            self._argument_copies = self._argument_copies or PrivateCopies()
            private_copy = self._argument_copies.of(x)
        else:
            private_copy = self.cache.private_copies.of(x)
        self.originals[id(private_copy._storage)] = x
        return private_copy

    def run_now(self, run: Any, *arguments: Any) -> Any:
        self.interrupt("this operator works on memory that NumPy shares, or on another kind of tensor")
        with bypassing(LazyTracer):
            return run(*arguments)

    def settle(self, storage: Storage) -> None:
        self.was_interrupted = True
        if id(storage) in self.slots:
            self.interrupt(f"{running_operator()} needs a tensor's values")

    def finish(self) -> None:
        self.was_interrupted = True
        self.flush()

    def interrupt(self, reason: str) -> None:
        """Run what has been recorded, although the call has not ended."""
        if self.fullgraph:
            raise GraphBreakError(f"{user_line()}: {reason}, which fullgraph=True forbids.")
        if watching.breaks is not None:
            watching.breaks.append((user_line(), reason))
        self.finish()

    def flush(self) -> None:
        with self.lock:
            if not self.steps:
                return
            self.last_run = None
            if self.was_interrupted:
                self.overwritten.clear()
            alive = self.reachable()
            try:
                if alive or self.written or self.has_effects():
                    self._run(alive)
            finally:
                for slot in alive:
                    if isinstance(storage := self.storages[slot], Pending) and storage.source is self:
                        storage.source = None
                self.clear()

    def _run(self, alive: tuple[int, ...]) -> None:
        sources, layout = sources_of(self)
        plan, choices = self.cache.find(self, alive, layout), self._constant_choices(sources)
        bound = plan.bound(self, sources, self.numbers, choices)
        assert bound is not None
        results: list[Any] = [self.storages[slot] for slot in alive]
        for slot in self.written:
            self.storages[slot].mark_written()
        outputs = bound.run(sources, self.numbers)
        for storage, output, type in zip(results, outputs, bound.variant.executable.asked_types, strict=True):
            if output._type is type:
                storage.owner, storage.address = output._storage.owner, output._storage.address
            else:
                storage.source = LazyRelayout(output, type)
        for slot in self.written:
            self.storages[slot].finish_write()
        self.last_run = Run(plan, choices, sources, self.numbers, results)

    def _constant_choices(self, sources: Sequence[Tensor]) -> ConstantChoices:
        candidates, owner = [], None
        for at, x in enumerate(sources):
            storage = x._storage
            if self.slots[id(storage)] in self.written:
                continue
            if id(storage) in self.originals:
                storage = self.originals[id(storage)]._storage
            if id(storage) in self.parameters:
                owner = storage
            elif self.is_backward or id(storage) in self.arguments:
                continue
            candidates.append(at)
        doubtful = (
            candidates if self.is_training else [at for at in candidates if type(sources[at]._storage) is Pending]
        )
        return ConstantChoices(candidates, doubtful, owner)
