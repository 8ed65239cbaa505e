"""Skip a compiled function's Python altogether, when `guards` proves that it would only record the same calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._compiler.guards.blueprint import Blueprint
from evenflame._compiler.guards.guards import Guard, UnprovableError
from evenflame._compiler.jit.session import Session
from evenflame._compiler.runtime.contents import changes
from evenflame._compiler.runtime.specialization import Bound
from evenflame._compiler.tracing.lazy_layout import storage_of
from evenflame._core.generator import next_draw
from evenflame._core.pytree import flatten, rebuild
from evenflame._core.tensor import Tensor, make_tensor

DECLINED = object()


class Replay:
    """All that one call did, to be done again for other arguments of the same types.

    The call made `draws`, and autograd nodes that are younger than `start`.
    """

    def __init__(
        self,
        guard: Guard,
        session: Session,
        arguments: Sequence[Tensor],
        result: Any,
        draws: list[tuple[int, int]],
        start: int,
    ) -> None:
        run = session.last_run
        assert run is not None
        self.guard, self.draws, self.private_copies = guard, draws, session.cache.private_copies
        self.plan, self.choices, self.numbers = run.plan, run.choices, run.numbers
        self.draw_positions = run.plan.draw_positions[::2]
        self.overwritten = [(x._storage, x._counter) for x in session.overwritten]
        self._settled: tuple[int, Bound | None] = -1, None
        self._check(arguments, result)
        self._trace_sources(run.sources, session.originals, arguments)
        tensors: list[Tensor] = []
        self.structure = flatten(result, tensors)
        self.blueprint = Blueprint(tensors, arguments, run.results, guard.seen, start, session.cache.tracing_backward)

    def _check(self, arguments: Sequence[Tensor], result: Any) -> None:
        held = {id(x._storage) for x in self.guard.seen.values() if isinstance(x, Tensor)}
        if any(id(x._storage) in held for x in arguments) or (arguments and self.guard.reads_gradients):
            raise UnprovableError("it can reach an argument, or its gradient, in another way too")
        if any(id(storage) not in held for storage, _ in self.overwritten):
            raise UnprovableError("it overwrites an argument, or a tensor made from Python data")
        if any(tuple(self.numbers[at : at + 2]) not in self.draws for at in self.draw_positions):
            raise UnprovableError("it uses a draw that it did not make")
        if not _is_new_and_plain(result, self.guard):
            raise UnprovableError("it returns a container that it did not make, or an object of the user's class")

    def _trace_sources(
        self, sources: Sequence[Tensor], originals: dict[int, Tensor], arguments: Sequence[Tensor]
    ) -> None:
        owners = {id(x._storage): at for at, x in enumerate(arguments)}
        self.sources: list[Any] = list(sources)
        self.in_arguments, self.escaped = [], []
        for at, source in enumerate(sources):
            x = originals.get(id(source._storage), source)
            if (owner := owners.get(id(x._storage))) is not None:
                self.in_arguments.append((at, owner, x._offset - arguments[owner]._offset, x._type))
                self.sources[at] = None
            elif x is not source:
                self.escaped.append((at, make_tensor(x._storage, x._offset, x._type)))

    def run(self, arguments: Sequence[Tensor]) -> Any:
        """The result, or `DECLINED`."""
        if not self.guard.holds() or (self.overwritten and self._may_overwrite(arguments)):
            return DECLINED
        if not self.guard.seen.keys().isdisjoint(map(id, arguments)):
            return DECLINED  # `is` and `in` could tell this argument from the one that was watched.
        sources = list(self.sources)
        for at, owner, offset, type in self.in_arguments:
            sources[at] = make_tensor(arguments[owner]._storage, arguments[owner]._offset + offset, type)
        for at, original in self.escaped:
            sources[at] = self.private_copies.of(original)
        if (bound := self._bound(sources)) is None:
            return DECLINED

        draws = {draw: next_draw() for draw in self.draws}
        numbers: Any = list(self.numbers) if draws else self.numbers
        for at in self.draw_positions:
            numbers[at : at + 2] = draws[numbers[at], numbers[at + 1]]
        for storage, counter in self.overwritten:
            storage.mark_written(counter)
        outputs = bound.run(sources, numbers)
        for storage, _ in self.overwritten:
            storage.finish_write()
        made = [*map(storage_of, outputs, bound.variant.executable.asked_types)]
        return rebuild(self.structure, iter(self.blueprint.build(arguments, made, draws)))

    def _bound(self, sources: Sequence[Tensor]) -> Bound | None:
        count, (checked_at, bound) = changes.value, self._settled
        if count != checked_at:
            bound = self.plan.bound(None, sources, self.numbers, self.choices)
            # Weights that have escaped change without being counted.
            is_counted = not self.escaped and not any(sources[at]._storage.escaped for at in self.choices.candidates)
            self._settled = (count, bound) if bound and not bound.changed and is_counted else (-1, None)
        return bound

    def _may_overwrite(self, arguments: Sequence[Tensor]) -> bool:
        return any(storage.escaped or storage is x._storage for storage, _ in self.overwritten for x in arguments)


def _is_new_and_plain(x: Any, guard: Guard) -> bool:
    if not isinstance(x, tuple | list | dict):
        return not hasattr(x, "__dataclass_fields__")
    if (id(x) in guard.seen and not isinstance(x, tuple)) or getattr(x, "__dict__", None):
        return False
    return all(_is_new_and_plain(item, guard) for item in (x.values() if isinstance(x, dict) else x))
