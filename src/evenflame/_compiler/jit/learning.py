"""Decide when to watch a compiled call so as to learn its replay. One that keeps failing is watched ever less."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from evenflame._compiler.guards.guards import CodeWatch, Guard, UnprovableError
from evenflame._compiler.jit.replay import Replay
from evenflame._compiler.jit.session import MOST_PLANS, Session
from evenflame._core import devices, dtypes
from evenflame._core.generator import default_generator
from evenflame._core.graph import Node
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.pytree import PLAIN_TYPES, UnsupportedError, flatten
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module

_REPLAYS_THAT_REPAY_LEARNING = 16



def signature_of(args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor]) -> Hashable | None:
    """All that Python can tell of a call's arguments, short of their values. None if that is not simple."""
    # A module, such as a method's `self`, goes by identity. The guard keeps it alive and watches what it holds.
    modules = [(at, id(x)) for at, x in enumerate(args) if isinstance(x, Module)]
    if modules:
        args = tuple(None if isinstance(x, Module) else x for x in args)
    try:
        structure = flatten((args, kwargs) if kwargs else args, tensors)
    except UnsupportedError:
        return None
    if modes.stack is not EMPTY or modes.saved_tensor_hooks or len({id(x._storage) for x in tensors}) < len(tensors):
        return None
    if any(type(x) is not Tensor or vars(x) for x in tensors):
        return None
    if any(map(_hides_state, (*args, *kwargs.values()))):
        return None
    kinds = [(x._type, x.requires_grad, x._node is None, x._base is None) for x in tensors]
    if any(type(mode) is not devices.DefaultDeviceMode for mode in modes.function_modes):
        return None
    settings = modes.grad, modes.inference, devices.get_default_device(), modes.autocast, dtypes.get_default_dtype()
    return structure, bool(kwargs), *settings, *kinds, *modules


def _hides_state(x: Any) -> bool:
    """Whether a container has attributes that its structure leaves out, as `__post_init__` may give a dataclass."""
    if type(x) is Tensor or type(x) in PLAIN_TYPES:
        return False
    fields = getattr(x, "__dataclass_fields__", {})
    return not getattr(x, "__dict__", {}).keys() <= fields.keys() or any(map(_hides_state, _items(x)))


def _items(x: Any) -> Iterable[Any]:
    if isinstance(x, tuple | list | dict):
        return x.values() if isinstance(x, dict) else x
    return [getattr(x, field.name) for field in dataclasses.fields(x)] if dataclasses.is_dataclass(x) else ()


def _roots_in(x: Any) -> Iterator[Any]:
    """What a guard must watch of an argument: a module itself, and the class of each container."""
    if isinstance(x, Module):
        yield x
    elif type(x) not in PLAIN_TYPES:
        yield type(x)
        for item in _items(x):
            yield from _roots_in(item)


class Case:
    """What is known of the calls with one signature."""

    def __init__(self, signature: Hashable) -> None:
        self.signature = signature
        self.replay: Replay | None = None
        self.replayed = 0
        self.guard: Guard | None = None
        self.obstacle: str | None = None
        """Why the last attempt to learn failed."""
        self._wait = self._patience = 1

    def forget(self) -> None:
        self._patience = 1 if self.replayed >= _REPLAYS_THAT_REPAY_LEARNING else 2 * self._patience
        self.replay, self.replayed, self._wait = None, 0, self._patience - 1

    def fail(self, obstacle: str) -> None:
        self.obstacle, self._wait, self._patience = obstacle, 8 * self._patience, 4 * self._patience

    def is_due(self) -> bool:
        self._wait -= 1
        return self._wait < 0 and sys.getprofile() is None


class Cases(dict[Hashable, Case]):
    def __missing__(self, signature: Hashable) -> Case:
        if len(self) >= MOST_PLANS:
            self.pop(next(iter(list(self))), None)
        return self.setdefault(signature, Case(signature))


def learn(case: Case, function: Callable[..., Any], args: Any, kwargs: Any, session: Session) -> Any:
    """Make the call, watched. That yields a guard; if it holds before and after the next, that one can be replayed."""
    tensors: list[Tensor] = []
    signature_of(args, kwargs, tensors)
    before = [(x._storage, x._offset, x._node) for x in tensors]
    guard, case.guard = case.guard if case.guard and case.guard.holds() else None, None
    watch, start, first_draw = CodeWatch(), Node(()).birth, default_generator._draws
    with session:
        sys.setprofile(watch)
        try:
            result = function(*args, **kwargs)
        finally:
            sys.setprofile(None)
    draws = [(default_generator._seed, count) for count in range(first_draw, first_draw + watch.draws)]
    try:
        if session.was_interrupted or session.last_run is None:
            raise UnprovableError("it is not exactly one graph")
        is_same = signature_of(args, kwargs, tensors := []) == case.signature
        if not is_same or [(x._storage, x._offset, x._node) for x in tensors] != before:
            raise UnprovableError("it changes its arguments")
        if guard is not None and not (guard.holds() and watch.foreign.keys() == guard.watch.foreign.keys()):
            raise UnprovableError("it changes Python state")
        if guard is None or not watch.ours.keys() <= guard.watch.ours.keys():
            case.guard = Guard([function, *_roots_in((args, kwargs))], watch)
        elif default_generator._draws == first_draw + watch.draws:  # Or else another thread drew meanwhile.
            case.replay, case.obstacle = Replay(guard, session, tensors, result, draws, start), None
    except (UnprovableError, UnsupportedError) as obstacle:
        case.fail(str(obstacle))
    return result
