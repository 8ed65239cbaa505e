"""One call of compiled code, or one backward pass through it: record, then find or make the plan, and run it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.backends import Backend
from evenflame._compiler.callers import user_frame, user_line
from evenflame._compiler.functional import sources_of
from evenflame._compiler.shadows import Shadows
from evenflame._compiler.specialization import Specialization
from evenflame._compiler.trace import Pending, Trace
from evenflame._compiler.watching import watching
from evenflame._core.modes import changed_modes, modes
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor

MOST_PLANS = 64
_MOST_STEPS = 6000  # A longer record is run in parts, which bounds the time and memory that one plan takes.
_MOST_ARGUMENTS = 3000

_clock = itertools.count()


class GraphBreakError(RuntimeError):
    """Code compiled with `fullgraph=True` needed values before its end."""

    __module__ = "evenflame.compiler"


class PlanCache:
    """All that one compiled function keeps. The plan that was used longest ago makes way for a new one."""

    def __init__(self, backend: Backend | None) -> None:
        self.backend, self.shadows = backend, Shadows()
        self.plans: dict[tuple[Any, ...], list[Any]] = {}

    def find(self, session: Session, alive: tuple[int, ...], layout: tuple[Any, ...]) -> Specialization:
        key = tuple(session.steps), alive, layout
        if (entry := self.plans.get(key)) is None:
            session.has_missed = True
            if len(self.plans) >= MOST_PLANS:
                self.plans.pop(min(list(self.plans.items()), key=lambda item: item[1][1])[0], None)
            entry = self.plans[key] = [Specialization(session, alive, self.backend), 0]
        entry[1] = next(_clock)
        plan: Specialization = entry[0]
        return plan

    @contextlib.contextmanager
    def deferring_backward(self) -> Iterator[None]:
        with Session(self, is_backward=True):
            yield


class Run(NamedTuple):
    """A record that has been run."""

    plan: Specialization
    sources: Sequence[Tensor]
    numbers: Sequence[float]
    results: list[Storage]
    has_effects: bool


class Session(Trace):
    def __init__(
        self, cache: PlanCache, arguments: Iterable[Tensor] = (), *, is_backward: bool = False, fullgraph: bool = False
    ) -> None:
        super().__init__()
        self.cache, self.is_backward, self.fullgraph = cache, is_backward, fullgraph
        self.arguments = {id(x._storage) for x in arguments}
        self.parameters: set[int] = set()
        self.originals: dict[int, Tensor] = {}
        """From the id of a shadow's storage to the tensor that it is a copy of."""
        self.is_training = is_backward
        self.has_missed = self.was_interrupted = False
        self.last_run: Run | None = None
        self._passing_shadows: Shadows | None = None

    def __enter__(self) -> Session:
        modes.deferral = self
        return self

    def __exit__(self, *exception: object) -> None:
        modes.deferral = None
        self.flush()

    def for_backward(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        self.is_training = True
        return self.cache.deferring_backward

    def name_of(self, x: Tensor) -> str:
        return watching.names.get(id(self.originals.get(id(x._storage), x)._storage), "")

    def can_defer(self, x: Tensor) -> bool:
        return not x._storage.escaped and super().can_defer(x)

    def admitted(self, operands: Sequence[Any]) -> Sequence[Any] | None:
        if len(self.steps) > _MOST_STEPS or len(self.storages) + len(self.numbers) > 2 * _MOST_ARGUMENTS:
            self.was_interrupted = True
            self.flush()
        for at, x in enumerate(operands):
            if isinstance(x, Tensor) and id(storage := x._storage) not in self.slots:
                if type(x) is not Tensor:
                    self.parameters.add(id(storage))
                storage.address  # noqa: B018  Another thread's pending result is finished now, outside our lock.
                if storage.escaped:
                    if x._type.extent > 4 * x.nbytes:
                        return None  # Too sparse to be worth a copy.
                    operands = (*operands[:at], self._shadow(x), *operands[at + 1 :])
        return operands

    def _shadow(self, x: Tensor) -> Tensor:
        if id(x._storage) in self.arguments:
            self._passing_shadows = self._passing_shadows or Shadows()
            shadow = self._passing_shadows.of(x)
        else:
            shadow = self.cache.shadows.of(x)
        self.originals[id(shadow._storage)] = x
        return shadow

    def run_now(self, run: Any, *arguments: Any) -> Any:
        self.interrupt("this operator works on memory that NumPy shares, or on another kind of tensor")
        with changed_modes(deferral=None):
            return run(*arguments)

    def settle(self, storage: Storage) -> None:
        self.was_interrupted = True
        if id(storage) in self.slots:
            self.interrupt(f"{user_frame()[1].strip('_')} needs a tensor's values")

    def interrupt(self, reason: str) -> None:
        """Run what has been recorded, although the call has not ended."""
        self.was_interrupted = True
        if self.fullgraph:
            raise GraphBreakError(f"{user_line()}: {reason}, which fullgraph=True forbids.")
        if watching.breaks is not None:
            watching.breaks.append((user_line(), reason))
        self.flush()

    def flush(self) -> None:
        with self.lock:
            if not self.steps:
                return
            self.last_run = None
            alive = self.reachable()
            try:
                if alive or self.written or self.has_effects():
                    self._run(alive)
            finally:
                for storage in self.storages:
                    if self.made(storage):
                        storage.source = None  # type: ignore[attr-defined]
                self.clear()

    def _run(self, alive: tuple[int, ...]) -> None:
        sources, layout = sources_of(self)
        candidates = [at for at, x in enumerate(sources) if self._may_be_constant(x)]
        doubtful = (
            candidates if self.is_training else [at for at in candidates if type(sources[at]._storage) is Pending]
        )
        plan = self.cache.find(self, alive, layout)
        results = [self.storages[slot] for slot in alive]
        for storage, output in zip(results, plan.run(self, sources, candidates, doubtful), strict=True):
            storage.owner, storage.address = output._storage.owner, output._storage.address
        for slot in self.written:
            self.storages[slot].derived = None
        if not self.is_training:
            overwrites = not all(self.made(self.storages[slot]) for slot in self.written)
            self.last_run = Run(plan, sources, self.numbers, results, overwrites)

    def _may_be_constant(self, x: Tensor) -> bool:
        if self.slots[key := id(x._storage)] in self.written:
            return False
        if key in self.originals:
            key = id(self.originals[key]._storage)
        return key in self.parameters or not (self.is_backward or key in self.arguments)
