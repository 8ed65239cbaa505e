"""Skip a compiled function's Python altogether, while a guard says that it would only log the same calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._compiler.guards.blueprint import Blueprint
from evenflame._compiler.guards.guards import Guard, UnprovableError
from evenflame._compiler.guards.static import StaticGuard
from evenflame._compiler.jit.arguments import Arguments
from evenflame._compiler.jit.counters import Counting
from evenflame._compiler.jit.results import ResultTemplate
from evenflame._compiler.jit.session import BackwardTracing, Session
from evenflame._compiler.runtime.contents import changes
from evenflame._compiler.runtime.specialization import Bound
from evenflame._compiler.tracing.lazy_layout import storage_of
from evenflame._core.generator import default_generator, next_draw
from evenflame._core.storage import Storage, VersionCounter
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType

DECLINED = object()
"""The replay does not fit this call. Nothing has happened."""
FAILED = object()
"""A kernel found a bad value. The Python must run, so as to raise just where eager mode does."""

_UNSETTLED: tuple[int, None, list[Any]] = -1, None, []


class Replay:
    """All that one call did, to be done again for other arguments of the same signature.

    The call made `draws`, and autograd nodes that are younger than `start`. Whoever runs it checks `guard` first.
    """

    def __init__(
        self,
        guard: Guard | StaticGuard,
        session: Session,
        arguments: Arguments,
        result: Any,
        draws: list[tuple[int, int]],
        start: int,
        counting: Counting | None = None,
    ) -> None:
        run = session.last_run
        assert run is not None
        self.guard = guard
        self.counting = counting if arguments.counters else None
        self.is_proved = isinstance(guard, Guard)
        self.draws = draws
        self.private_copies = session.cache.private_copies
        self.plan, self.choices, self.numbers = run.plan, run.choices, run.numbers
        self.recording = run.recording
        self.draw_positions = run.plan.draw_positions[::2]
        if any(tuple(self.numbers[at : at + 2]) not in draws for at in self.draw_positions):
            raise UnprovableError("it draws from a generator of its own")
        self._settled: tuple[int, Bound | None, list[Any]] = _UNSETTLED
        """The count of changes at which a plan was found steady, that plan, and the sources without its constants."""

        owners = {id(x._storage): at for at, x in enumerate(arguments.tensors)}
        held = {id(x._storage) for x in guard.tensors}
        self._check_arguments(arguments, held)
        self._trace_sources(run.sources, session.originals, arguments.tensors, owners)
        self._trace_writes(session.overwritten, arguments.tensors, owners, held)
        self.template = ResultTemplate(result, arguments.objects, guard.seen)
        tensors, self.template.tensors = self.template.tensors, []
        tracing = BackwardTracing(session.cache)
        self.blueprint = Blueprint(tensors, arguments.tensors, run.results, guard.seen, start, tracing)

    def _check_arguments(self, arguments: Arguments, held: set[int]) -> None:
        # The log cannot tell whether such a tensor was read as an argument or in the other way.
        self.pinned = [(at, x._storage, x._offset) for at, x in enumerate(arguments.tensors) if id(x._storage) in held]
        is_shared = self.pinned or not self.guard.seen.keys().isdisjoint(map(id, arguments.objects))
        if self.is_proved and (is_shared or (arguments.tensors and self.guard.reads_gradients)):
            raise UnprovableError("it can reach an argument, or its gradient, in another way too")

    def _trace_sources(
        self, sources: Sequence[Tensor], originals: dict[int, Tensor], tensors: Sequence[Tensor], owners: dict[int, int]
    ) -> None:
        self.sources: list[Any] = list(sources)
        self.in_arguments: list[tuple[int, int, int, TensorType]] = []
        self.escaped: list[tuple[int, Tensor]] = []
        self.extents: list[tuple[int, int, int]] = []
        """For an argument whose storage is used beyond its own elements: its offset, and the storage's size."""
        for at, source in enumerate(sources):
            x = originals.get(id(source._storage), source)
            if (owner := owners.get(id(x._storage))) is not None:
                argument = tensors[owner]
                skip = x._offset - argument._offset
                self.in_arguments.append((at, owner, skip, x._type))
                self.sources[at] = None
                if not any(_lies_within(x, y) for y in (argument, *tensors)) or x._type.extent > argument._type.extent:
                    self.extents.append((owner, argument._offset, x._storage.size))
            elif x is not source:
                self.escaped.append((at, make_tensor(x._storage, x._offset, x._type)))
        self.own_storages = {x._storage for x in self.sources if x is not None}
        self.has_constant_arguments = any(self.sources[at] is None for at in self.choices.candidates)

    def _trace_writes(
        self,
        overwritten: Sequence[tuple[Storage, VersionCounter]],
        tensors: Sequence[Tensor],
        owners: dict[int, int],
        held: set[int],
    ) -> None:
        self.overwritten = [(storage, counter) for storage, counter in overwritten if id(storage) not in owners]
        if any(id(storage) not in held for storage, _ in self.overwritten):
            raise UnprovableError("it overwrites a tensor made from Python data, or one that it cannot be seen to hold")
        self.overwritten_arguments = [
            (owners[id(storage)], counter is tensors[owners[id(storage)]]._counter)
            for storage, counter in overwritten
            if id(storage) in owners
        ]

    def run(self, arguments: Arguments) -> Any:
        """The result, `DECLINED` or `FAILED`."""
        tensors = arguments.tensors
        counts = self.counting.next_values(arguments.counters) if self.counting else []
        if counts is None or not self._fits(arguments):
            return DECLINED
        checked_at, bound, variables = self._settled
        is_settled = checked_at == changes.value
        sources = list(variables if is_settled else self.sources)
        for at, owner, skip, type in self.in_arguments:
            x = tensors[owner]
            sources[at] = x if x._type is type and not skip else make_tensor(x._storage, x._offset + skip, type)
        for at, original in self.escaped:
            sources[at] = self.private_copies.of(original)
        if (bound := bound if is_settled else self._bound(sources)) is None:
            return DECLINED

        draws = {draw: next_draw() for draw in self.draws} if self.draws else {}
        numbers: Any = list(self.numbers) if draws else self.numbers
        for at in self.draw_positions:
            numbers[at : at + 2] = draws[numbers[at], numbers[at + 1]]
        written: list[tuple[Storage, Any]] = self.overwritten.copy()
        for at, is_counted in self.overwritten_arguments:
            written.append((tensors[at]._storage, tensors[at]._counter if is_counted else None))
        for storage, counter in written:
            storage.mark_written(counter)
        try:
            outputs = bound.run(sources, numbers)
        except Exception:
            default_generator._draws -= len(draws)
            return FAILED
        for (attributes, name), count in zip(arguments.counters, counts, strict=True) if counts else ():
            attributes[name] = count
        for storage, _ in written:
            if storage.derived is not None:
                storage.finish_write()
        made = [*map(storage_of, outputs, bound.asked_types)]
        return self.template.build(self.blueprint.build(tensors, made, draws), arguments.objects)

    def _fits(self, arguments: Arguments) -> bool:
        tensors = arguments.tensors
        if self.is_proved and not self.guard.seen.keys().isdisjoint(map(id, tensors + arguments.objects)):
            return False  # `is` and `in` could tell this argument from the one that was watched.
        for at, storage, offset in self.pinned:
            if tensors[at]._storage is not storage or tensors[at]._offset != offset:
                return False
        for at, offset, size in self.extents:
            if tensors[at]._offset != offset or tensors[at]._storage.size != size:
                return False
        if not (self.overwritten or self.overwritten_arguments):
            return True
        # The graph takes what it writes to lie apart from all else that it reads.
        if any(storage.escaped or storage in arguments.storages for storage, _ in self.overwritten):
            return False
        written = [tensors[at]._storage for at, _ in self.overwritten_arguments]
        return self.own_storages.isdisjoint(written) and not [x for x in written if x.escaped or x.read_only]

    def _bound(self, sources: Sequence[Tensor]) -> Bound | None:
        count = changes.value
        bound = self.plan.bound(None, sources, self.numbers, self.choices)
        if bound is None and self.recording is not None:  # Other tensors are constant now.
            bound = self.plan.bound(self.recording.with_externals(sources), sources, self.numbers, self.choices)
        # Weights that have escaped change without being counted, and so do those that are arguments.
        has_escaped = self.escaped or any(sources[at]._storage.escaped for at in self.choices.candidates)
        is_counted = not has_escaped and not self.has_constant_arguments
        self._settled = _UNSETTLED
        if bound and not bound.changed and is_counted:
            constant = set(bound.candidates)
            self._settled = count, bound, [None if at in constant else x for at, x in enumerate(self.sources)]
        return bound


def _lies_within(x: Tensor, y: Tensor) -> bool:
    return x._storage is y._storage and 0 <= x._offset - y._offset <= y._type.extent - x._type.extent
