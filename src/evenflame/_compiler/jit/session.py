"""One call of compiled code, or one backward pass through it: log the operators, then find the plan and run it.

Logging a call is one `append`, so Ctrl-C, a signal handler or another thread always finds a log of whole calls.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.ir.primitives import stays_within
from evenflame._compiler.jit.early_checks import check_early
from evenflame._compiler.jit.log_entry import Logger, note_call
from evenflame._compiler.jit.pending_writes import guard_address, release_addresses
from evenflame._compiler.jit.plan_cache import PlanCache
from evenflame._compiler.jit.private_copies import PrivateCopies
from evenflame._compiler.jit.recording import Entry, Place, Recording, Request
from evenflame._compiler.jit.stepwise import run_stepwise
from evenflame._compiler.runtime.collector import age_new_objects
from evenflame._compiler.runtime.specialization import ConstantChoices
from evenflame._compiler.runtime.watching import watching
from evenflame._compiler.tracing.callers import running_operator, user_line
from evenflame._compiler.tracing.functionalization import sources_of
from evenflame._compiler.tracing.lazy_layout import LazyRelayout, as_computed
from evenflame._compiler.tracing.trace import pending_tensor
from evenflame._core.dtypes import int32, int64
from evenflame._core.execution import KernelRunner, Runner, ViewRunner
from evenflame._core.generator import Generator, default_generator
from evenflame._core.interpreters import Below, LazyTracer, Operands
from evenflame._core.modes import bypassing, modes
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Pending, Storage, VersionCounter, lazy_readers
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.views import AsStrided

_MOST_STEPS = 16_000  # A longer log is run in parts, which bounds the time and memory that one plan takes.
_MOST_ARGUMENTS = 5000


class GraphBreakError(RuntimeError):
    """Code compiled with `fullgraph=True` needed values before its end."""

    __module__ = "evenflame.compiler"


class Run(NamedTuple):
    """A recording that has been run."""

    plan: Any
    """A `Specialization`, or a `Member` of a family of them."""
    choices: ConstantChoices
    sources: Sequence[Tensor]
    numbers: Sequence[float]
    results: list[Storage]
    recording: Recording | None
    """None if the sources are not its external tensors, since some of those overlap."""
    graph: Graph
    """What ran, after every pass."""


class _Flush:
    """A recording that is on its way to being run."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.alive: tuple[int, ...] | None = None
        self.can_restart = True
        """False from the moment that tensors from outside may have been overwritten."""
        self.is_done = False


@dataclass(frozen=True)
class BackwardTracing:
    """Makes the context that a backward pass enters for the nodes of one compiled function."""

    cache: PlanCache

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        session = Session(self.cache, is_backward=True)
        try:
            session.open()
            yield
        finally:
            modes.stack = modes.stack.minus(session)
            session.close()


class Session(Logger):
    def __init__(
        self, cache: PlanCache, arguments: Sequence[Tensor] = (), *, is_backward: bool = False, fullgraph: bool = False
    ) -> None:
        self.cache = cache
        self.is_backward = self.is_training = is_backward
        self.fullgraph = fullgraph
        self.arguments = {id(x._storage) for x in arguments}
        self._takes_integers = any(x._type.dtype in (int64, int32) and x._type.ndim for x in arguments)
        self.parameters: set[int] = set()
        self.originals: dict[int, Tensor] = {}
        """From the id of a private copy's storage to the tensor that it is a copy of."""
        self.interruption: str | None = None
        """Why the call cannot be replayed as its last run, if it cannot."""
        self.last_run: Run | None = None
        self.overwritten: list[tuple[Storage, VersionCounter]] = []
        """The storages from outside that were written, once for each time."""
        self.draws: list[tuple[int, int]] = []
        """From the default generator."""
        self.uses_generator_state = False
        self._log: list[Entry] = []
        self._known: set[Storage] = set()
        """Those that the log mentions."""
        self._to_be_written: set[Storage] = set()
        self._counted: list[None] = []
        """As long as the number of tensors from outside, and of numbers, that the log's graph will take."""
        self._most_steps, self._most_arguments = _MOST_STEPS, _MOST_ARGUMENTS
        self._paused_collector = False
        self._copies_of_arguments: PrivateCopies | None = None
        self._lock = threading.RLock()
        self._flush: _Flush | None = None
        self._thread = threading.get_ident()

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        stack = modes.stack
        try:
            self.open()
            return function(*args, **kwargs)
        finally:
            modes.stack = stack  # First, and with no call: Ctrl-C cannot come between.
            self.close()

    def open(self) -> None:
        lazy_readers[self] = self._before_access
        modes.stack = modes.stack.plus(self)
        # The log is thousands of young objects. Collecting while it grows would promote them, and soon set off a
        # collection of the whole heap. The first flush ends the pause.
        self._paused_collector = gc.isenabled()
        gc.disable()

    def _resume_collector(self) -> None:
        if self._paused_collector:
            gc.enable()
            self._paused_collector = False

    def close(self) -> None:
        try:
            self.flush()
        finally:
            if self._paused_collector:  # With no call before it, at which Ctrl-C could come.
                gc.enable()
            self._thread = 0  # If Ctrl-C stopped the flush, any thread's next access to the tensors takes it up.
            if not self._log:
                lazy_readers.pop(self, None)

    def for_backward(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        self.is_training = True
        return BackwardTracing(self.cache)

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        if generator is default_generator:
            self.draws.append(draw)
        else:
            self.uses_generator_state = True

    def used_state(self, generator: Generator) -> None:
        self.uses_generator_state = True

    # Logging

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        if type(runner) is not KernelRunner:
            if type(runner) is ViewRunner:
                note_call(primitive, operands, runner)
                return self._view(runner, operands[0])
            return runner.run(operands) if type(runner) is Runner else self._run_now(runner.run, operands)
        if primitive.can_fail or len(self._log) > _MOST_STEPS:
            self._prepare(runner, operands)
        note_call(primitive, operands, runner)
        known = self._known
        taken: list[Place] = []
        numbers: tuple[float, ...] = ()
        for x in operands:
            if isinstance(x, Tensor):
                if x._storage not in known and (x := self._admitted(x)) is None:
                    return self._run_now(runner.run, operands)
                taken.append((x._storage, x._offset, x._type))
            elif x is not None:
                numbers += (x,)
                self._counted.append(None)
        if (single := runner.single) is not None:
            result: Any = pending_tensor(single, self)
            self._log.append((runner, tuple(taken), ((result._storage, 0, single),), numbers))
            known.add(result._storage)
        else:
            result = tuple([pending_tensor(type, self) for type in runner.output_types])
            self._log.append((runner, tuple(taken), tuple([(x._storage, 0, x._type) for x in result]), numbers))
            known.update([x._storage for x in result])
        if known is not self._known:  # Something ran the log meanwhile.
            self._known.update([place[0] for place in taken])
        elif len(self._counted) > _MOST_ARGUMENTS:
            self.finish()
        return result

    def _view(self, runner: ViewRunner, x: Tensor) -> Any:
        views, storage = runner.run((x,)), x._storage
        if storage not in self._known and not self._can_log(x):
            return views
        if type(runner.view) is AsStrided and not self._made(storage) and not stays_within(runner.view, x._type):
            return views  # It reaches beyond a tensor from outside, and so is a tensor from outside too.
        if runner.single is None:
            made = tuple([(storage, view._offset, view._type) for view in views])
        else:
            made = ((storage, views._offset, views._type),)
        self._log.append((runner, ((storage, x._offset, x._type),), made, ()))
        return views

    def trace_write(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        if type(runner) is Runner:
            return
        if type(runner) is not KernelRunner:
            return self._run_now(runner.fill, operands, targets)
        self._prepare(runner, operands)
        if not all(x._storage in self._known or self._can_log(x) for x in targets):
            return self._run_now(runner.fill, operands, targets)
        tensors = [x if x._storage in self._known else self._admitted(x) for x in operands if isinstance(x, Tensor)]
        taken = [(x._storage, x._offset, x._type) for x in (*tensors, *targets) if x is not None]
        if len(taken) < len(tensors) + len(targets):
            return self._run_now(runner.fill, operands, targets)
        numbers = [x for x in operands if x is not None and not isinstance(x, Tensor)]
        self._counted += [None] * len(numbers)
        self._log.append((runner, tuple(taken), (), tuple(numbers)))
        self._known.update([place[0] for place in taken])
        for x in targets:
            if not self._made(x._storage):
                self.overwritten.append((x._storage, x._counter))
                self._to_be_written.add(x._storage)
                guard_address(x._storage, self._before_access)

    def _prepare(self, runner: KernelRunner, operands: Sequence[Any]) -> None:
        if len(self._log) > _MOST_STEPS or len(self._counted) > _MOST_ARGUMENTS:
            self.finish()
        if runner.recipe[0].can_fail and not self.is_backward:
            check_early(runner, operands, self._has_values)

    def _made(self, storage: Storage) -> bool:
        return type(storage) is Pending and storage.source is self

    def _has_values(self, x: Tensor) -> bool:
        return not self._made(x._storage) and x._storage not in self._to_be_written

    def _can_log(self, x: Tensor) -> bool:
        """Whether views of a tensor that the log has not met, and writes to it, can wait. If so, it is met now."""
        if x._type.place is not CPU or x._storage.escaped:
            return False
        self._meet(x)
        return True

    def _meet(self, x: Tensor) -> None:
        storage = x._storage
        if type(x) is not Tensor:
            self.parameters.add(id(storage))
        if type(storage) is not Storage and not self._made(storage):
            storage.address  # noqa: B018  What another thread has pending is finished now, outside our lock.
        self._known.add(storage)
        self._counted.append(None)

    def _admitted(self, x: Tensor) -> Tensor | None:
        """An operand that the log has not met, or a stand-in that can safely be read later. None if there is none."""
        storage = x._storage
        if type(storage) is Pending and id(storage) not in self.arguments and (computed := as_computed(x)) is not x:
            self.interruption = "it reads an earlier call's result in the layout of that call"
            x, storage = computed, computed._storage
        if not storage.escaped:
            self._meet(x)
            return x
        if x._type.extent > 4 * x.nbytes:
            return None  # Too sparse to be worth a copy.
        if type(x) is not Tensor:
            self.parameters.add(id(storage))
        if id(storage) in self.arguments:
            self._copies_of_arguments = self._copies_of_arguments or PrivateCopies()
            copy = self._copies_of_arguments.of(x)
        else:
            copy = self.cache.private_copies.of(x)
        self.originals[id(copy._storage)] = x
        self._counted.append(None)
        return copy

    # Graph breaks

    def _run_now(self, run: Callable[..., Any], *arguments: Any) -> Any:
        self.interrupt("this operator works on memory that NumPy shares, or on another kind of tensor")
        with bypassing(LazyTracer):
            return run(*arguments)

    def settle(self, storage: Storage) -> None:
        if self._thread != threading.get_ident() or self._flush is not None:
            self._before_access(storage, is_needed=True)
        elif storage in self._known or self._made(storage):
            self.interrupt(f"{running_operator()} needs a tensor's values")
        elif self.interruption is None:
            self.interruption = f"{running_operator()} needs a tensor's values, at {user_line()}"

    def _before_access(self, storage: Storage, is_needed: bool = False) -> None:
        """Some thread is about to read what we are to write, or to write what we are to read."""
        if is_needed or (self._thread != threading.get_ident() and storage in self._known):
            self.interruption = self.interruption or "another thread or a signal handler uses its tensors"
            self.flush(is_needed=self._made(storage))

    def finish(self) -> None:
        self.interruption = self.interruption or "it is too long, or calls code that cannot be traced"
        self.flush()

    def interrupt(self, reason: str) -> None:
        """Run what has been logged, although the call has not ended."""
        if self.fullgraph:
            raise GraphBreakError(f"{user_line()}: {reason}, which fullgraph=True forbids.")
        if watching.breaks is not None:
            watching.breaks.append((user_line(), reason))
        self.interruption = self.interruption or f"{reason}, at {user_line()}"
        self.flush()

    # Running

    def flush(self, is_needed: bool = False) -> None:
        """Run the log. `is_needed` says that the caller cannot do without one of its results."""
        with self._lock:
            if (flush := self._flush) is not None:
                # We are a signal handler inside the flush. Tensors from outside are as before it, or as after.
                if is_needed and flush.can_restart:
                    self._run_stepwise(flush)
                return
            if not self._log:
                return
            stack, count = modes.stack, len(self._log)
            flush = _Flush(Recording(self._log[:count]))
            try:
                self._flush = flush
                del self._log[:count]
                modes.stack = stack.without(LazyTracer)
                self._run(flush)
            except BaseException:
                # A failed graph has overwritten nothing, and Ctrl-C must not leave results without values.
                if flush.can_restart:
                    self._run_stepwise(flush)
                raise
            finally:
                modes.stack, self._flush = stack, None
                self._end(flush)

    def _run(self, flush: _Flush) -> None:
        recording = flush.recording
        self.last_run = None
        # Other threads go on finding these until the run ends, and the set refers to every result too.
        self._known = {recording.storages[slot] for slot in recording.outside}
        alive = flush.alive = recording.reachable()
        if not (alive or recording.written or recording.has_effects()):
            return
        sources, layout = sources_of(recording)  # type: ignore[arg-type]
        if watching.names:
            copies = {key: watching.names.get(id(x._storage), "") for key, x in self.originals.items()}
            recording.names = watching.names | copies
        keeps_layouts = self.is_training and not self.is_backward
        choices = self._choices(recording, sources)
        misses = self.cache.misses
        request = Request(recording, alive, sources, layout, keeps_layouts, self.parameters, choices)
        plan: Any = self.cache.find(request, reads_text=self._takes_integers and not self.is_training)
        bound = plan.bound(recording, sources, recording.numbers, choices)
        assert bound is not None
        if self._paused_collector and self.cache.misses != misses:
            age_new_objects()
        written = [recording.storages[slot] for slot in recording.written & recording.outside]
        for storage in written:
            storage.mark_written()
        flush.can_restart = not written and not flush.is_done
        if flush.is_done:
            return
        try:
            outputs = bound.run(sources, recording.numbers)
        except Exception:
            flush.can_restart = not flush.is_done
            raise
        results: list[Any] = [recording.storages[slot] for slot in alive]
        for storage, output, type in zip(results, outputs, bound.asked_types, strict=True):
            if flush.is_done:
                break
            if output._type is type:
                storage.owner, storage.address = output._storage.owner, output._storage.address
            else:
                storage.source = LazyRelayout(output, type)
        for storage in written:
            storage.finish_write()
        bare = None if layout else recording.without_tensors()
        self.last_run = Run(plan, choices, sources, recording.numbers, results, bare, bound.variant.executable.graph)

    def _run_stepwise(self, flush: _Flush) -> None:
        flush.can_restart, flush.is_done = False, True
        recording = flush.recording
        if flush.alive is None:
            flush.alive = recording.reachable()
        for slot in flush.alive:
            recording.storages[slot].source = self  # type: ignore[attr-defined]
        try:
            run_stepwise(recording, flush.alive)
        except Exception as error:
            raise error from None

    def _end(self, flush: _Flush) -> None:
        for slot in flush.alive or ():
            if self._made(storage := flush.recording.storages[slot]):
                storage.source = None  # type: ignore[attr-defined]
        if self.interruption is not None:
            self.overwritten.clear()
            self._resume_collector()
        if not self._log:
            written, self._to_be_written = self._to_be_written, set()
            release_addresses(written)
            if not self._thread:
                lazy_readers.pop(self, None)
        self._known = {place[0] for _, taken, made, _ in self._log for place in (*taken, *made)}
        self._counted = []

    def _choices(self, recording: Recording, sources: Sequence[Tensor]) -> ConstantChoices:
        candidates, sample = [], None
        # From the recording, since Ctrl-C may have come between logging a write and noting its targets.
        written = {recording.storages[slot] for slot in recording.written}
        for at, x in enumerate(sources):
            storage = x._storage
            if storage in written or not x._type.numel:  # Empty ones are made afresh, as a cache's start.
                continue
            if id(storage) in self.originals:
                storage = self.originals[id(storage)]._storage
            if id(storage) in self.parameters:
                sample = storage
            elif self.is_backward or id(storage) in self.arguments:
                continue
            candidates.append(at)
        if self.is_training:
            return ConstantChoices(candidates, candidates, sample)
        return ConstantChoices(candidates, [at for at in candidates if type(sources[at]._storage) is Pending], sample)
