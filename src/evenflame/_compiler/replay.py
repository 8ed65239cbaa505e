"""Skip a compiled function's Python altogether, when `guards` proves that it would only record the same calls."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.guards import CodeWatch, Guard, UnprovableError
from evenflame._compiler.session import MOST_PLANS, Session
from evenflame._compiler.shadows import Shadows
from evenflame._compiler.specialization import Bound
from evenflame._compiler.structure import Structure, UnsupportedError, flatten, rebuild
from evenflame._core import dtypes
from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType

_CALLS_BEFORE_LEARNING = 1


class _Window(NamedTuple):
    """A tensor, by which of some others' storages it lies in."""

    owner: int
    offset: int
    type: TensorType


class _Replay(NamedTuple):
    guard: Guard
    bound: Bound
    sources: Sequence[Any]
    arguments: list[tuple[int, _Window]]
    """The sources that lie in arguments, with offsets from where those start."""
    escaped: list[tuple[int, Tensor]]
    shadows: Shadows
    numbers: Sequence[float]
    structure: Structure
    windows: list[tuple[_Window, int | None]]
    """Each distinct tensor of the result, with the position of its base among them if it is a view."""
    order: list[int]

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        if not self.guard.holds():
            return None
        sources = list(self.sources)
        for at, (owner, offset, type) in self.arguments:
            sources[at] = make_tensor(tensors[owner]._storage, tensors[owner]._offset + offset, type)
        for at, original in self.escaped:
            sources[at] = self.shadows.of(original)
        if not self.bound.is_current(sources):
            return None
        outputs = self.bound.run(sources, self.numbers)
        made = [make_tensor(outputs[owner]._storage, offset, type) for (owner, offset, type), _ in self.windows]
        for x, (_, base) in zip(made, self.windows, strict=True):
            x._base = None if base is None else made[base]
        return [made[at] for at in self.order]


class _Case:
    """What is known of calls with one signature."""

    def __init__(self) -> None:
        self.replay: _Replay | None = None
        self.candidate: Guard | None = None
        self.wait, self.patience = _CALLS_BEFORE_LEARNING, 1


class Replays:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.cases: dict[Hashable, _Case] = {}
        self.obstacle: str | None = None
        """Why the last attempt to learn a replay failed."""

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
        tensors: list[Tensor] = []
        if (signature := _signature(args, kwargs, tensors)) is None:
            self.obstacle = "its arguments are not distinct plain tensors and values"
            return _NO_ATTEMPT
        if (case := self.cases.get(signature)) is None:
            if len(self.cases) >= MOST_PLANS:
                self.cases.pop(next(iter(list(self.cases))), None)
            case = self.cases[signature] = _Case()
        if (replay := case.replay) is not None:
            if (results := replay.run(tensors)) is not None:
                case.patience = 1
                return _Done(rebuild(replay.structure, iter(results)))
            case.replay, case.wait, case.patience = None, case.patience, 2 * case.patience
        if case.wait > 0 or sys.getprofile() is not None:
            case.wait -= 1
            return _NO_ATTEMPT
        return _Learning(self, case, signature, (args, kwargs), tensors)


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor]) -> Hashable | None:
    try:
        structure = flatten((args, kwargs) if kwargs else args, tensors)
    except UnsupportedError:
        return None
    if modes.observers or len({id(x._storage) for x in tensors}) < len(tensors):
        return None
    if any(type(x) is not Tensor or x.requires_grad or vars(x) for x in tensors):
        return None
    settings = modes.grad, modes.inference, modes.device, dtypes.get_default_dtype()
    return structure, bool(kwargs), *[x._type for x in tensors], *settings


class Attempt:
    """Wraps a call that must run its Python. This kind learns nothing from it."""

    is_done = False
    result: Any = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def learn(self, session: Session, result: Any) -> None:
        pass


_NO_ATTEMPT = Attempt()


class _Done(Attempt):
    is_done = True

    def __init__(self, result: Any) -> None:
        self.result = result


class _Learning(Attempt):
    """One watched call yields a guard. If that holds before and after the next, that one can be replayed."""

    def __init__(self, replays: Replays, case: _Case, signature: Hashable, call: Any, tensors: list[Tensor]) -> None:
        self.replays, self.case, self.signature, self.call, self.tensors = replays, case, signature, call, tensors
        self.windows = [(x._storage, x._offset) for x in tensors]
        self.guard, case.candidate = case.candidate if case.candidate and case.candidate.holds() else None, None
        self.watch = CodeWatch()

    def __enter__(self) -> None:
        sys.setprofile(self.watch)

    def __exit__(self, *exception: object) -> None:
        sys.setprofile(None)

    def learn(self, session: Session, result: Any) -> None:
        case = self.case
        try:
            self._check_call(session)
            if self.guard is None:
                case.candidate = Guard(self.replays.function, self.watch)
                return
            known = self.guard.watch
            if not self.guard.holds() or self.watch.foreign.keys() != known.foreign.keys():
                raise UnprovableError("it changes Python state")
            if not self.watch.ours.keys() <= known.ours.keys():
                case.candidate = Guard(self.replays.function, self.watch)
                return
            case.replay, self.replays.obstacle = self._replay(self.guard, session, result), None
        except (UnprovableError, UnsupportedError) as obstacle:
            self.replays.obstacle = str(obstacle)
            case.wait, case.patience = 8 * case.patience, 4 * case.patience

    def _check_call(self, session: Session) -> None:
        if session.is_training:
            raise UnprovableError("it records gradients")
        if session.was_interrupted or session.last_run is None:
            raise UnprovableError("it is not exactly one graph")
        if session.last_run.has_effects:
            raise UnprovableError("it overwrites tensors that outlive it")
        after: list[Tensor] = []
        is_same = _signature(*self.call, after) == self.signature  # type: ignore[call-arg, arg-type]
        if not is_same or [(x._storage, x._offset) for x in after] != self.windows:
            raise UnprovableError("it changes its arguments")

    def _replay(self, guard: Guard, session: Session, result: Any) -> _Replay:
        run = session.last_run
        assert run is not None
        owners = {id(x._storage): at for at, x in enumerate(self.tensors)}
        if any(isinstance(x, Tensor) and id(x._storage) in owners for x in guard.seen.values()):
            raise UnprovableError("it can reach an argument in another way too")
        sources: list[Any] = list(run.sources)
        arguments, escaped = [], []
        for at, source in enumerate(run.sources):
            x = session.originals.get(id(source._storage), source)
            if (owner := owners.get(id(x._storage))) is not None:
                arguments.append((at, _Window(owner, x._offset - self.tensors[owner]._offset, x._type)))
                sources[at] = None
            elif x is not source:
                escaped.append((at, make_tensor(x._storage, x._offset, x._type)))

        listed: list[Tensor] = []
        structure = flatten(result, listed)
        if not _is_new_and_plain(result, guard):
            raise UnprovableError("it returns an object that it did not make, or one of the user's class")
        made = {id(storage): at for at, storage in enumerate(run.results)}
        distinct = {id(x): x for x in (*listed, *(x._base for x in listed if x._base is not None))}
        if any(id(x._storage) not in made or type(x) is not Tensor or x._requires_grad for x in distinct.values()):
            raise UnprovableError("it returns a tensor that it did not compute")
        position = {key: at for at, key in enumerate(distinct)}
        windows = [
            (_Window(made[id(x._storage)], x._offset, x._type), position.get(id(x._base))) for x in distinct.values()
        ]
        order, shadows = [position[id(x)] for x in listed], session.cache.shadows
        return _Replay(guard, run.bound, sources, arguments, escaped, shadows, run.numbers, structure, windows, order)


def _is_new_and_plain(x: Any, guard: Guard) -> bool:
    if isinstance(x, Tensor):
        return all(name.startswith("_") for name in vars(x))
    if not isinstance(x, tuple | list | dict):
        return not hasattr(x, "__dataclass_fields__")
    if (id(x) in guard.seen and not isinstance(x, tuple)) or getattr(x, "__dict__", None):
        return False
    return all(_is_new_and_plain(item, guard) for item in (x.values() if isinstance(x, dict) else x))
