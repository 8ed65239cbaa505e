"""Make a call in such a way that a replay can be learnt from it: by proof, or on trust with static=True."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from evenflame._compiler.guards.guards import Guard, UnprovableError
from evenflame._compiler.guards.snapshots import Snapshot
from evenflame._compiler.guards.static import StaticGuard
from evenflame._compiler.guards.watch import CodeWatch
from evenflame._compiler.jit.arguments import Arguments
from evenflame._compiler.jit.cases import Case, Cases, Shelf
from evenflame._compiler.jit.counters import Counting, integer_attributes, with_changes
from evenflame._compiler.jit.replay import Replay
from evenflame._compiler.jit.session import Session
from evenflame._core.graph import Node
from evenflame._core.tensor import Tensor


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arguments: Arguments
    session: Session


def learn_by_proof(call: Call, cases: Cases, case: Case) -> Any:
    """A watched call yields a guard. If that holds before and after the next watched call, that one can be replayed."""
    function, args, kwargs, arguments, session = call
    if not case.is_screened:
        return _screen(call, cases, case)
    guard = case.guard if case.guard and case.guard.holds() else None
    case.guard = None
    before, start, watch = arguments.state(), Node(()).birth, CodeWatch()
    session.is_watched = True
    result = session.call(_watched, (watch, function, args, kwargs), {})
    try:
        _check_call(call, before, static=False)
        if guard is not None and not (guard.holds() and watch.analysed.keys() == guard.watch.analysed.keys()):
            raise UnprovableError("it changes Python state")
        if guard is None or not watch.entries <= guard.watch.entries:
            case.guard = Guard([function, *arguments.modules, *arguments.named, *arguments.classes()], watch)
        else:
            case.replays = {None: Replay(guard, session, arguments, result, _draws_of(session), start)}
            cases.note_success(arguments)
    except UnprovableError as obstacle:
        cases.note_failure(arguments, str(obstacle))
    return result


def _screen(call: Call, cases: Cases, case: Case) -> Any:
    before = call.arguments.state()
    result = call.session.call(call.function, call.args, call.kwargs)
    try:
        _check_call(call, before, static=False)
        case.is_screened = True
    except UnprovableError as obstacle:
        cases.note_failure(call.arguments, str(obstacle))
    return result


def _watched(watch: CodeWatch, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The session has paused the collector, so the finalizers of other people's garbage are no part of the call."""
    try:
        sys.setprofile(watch)
        return function(*args, **kwargs)
    finally:
        sys.setprofile(None)


def static_guard(function: Callable[..., Any], arguments: Arguments, shelf: Shelf) -> StaticGuard:
    given = [*arguments.modules, *arguments.named]
    key, known = tuple(map(id, given)), shelf.static_guard
    if known is None or known[0] != key or not known[1].holds():
        if known is not None and known[0] == key:
            shelf.drop_replays_of(known[1])
        known = shelf.static_guard = key, StaticGuard([function, *given])
    return known[1]


def learn_on_trust(call: Call, cases: Cases, shelf: Shelf, case: Case) -> Any:
    """One call is enough, unless it leaves its arguments or its modules' tensors other than it found them."""
    function, args, kwargs, arguments, session = call
    guard = static_guard(function, arguments, shelf)
    mode, before, start = guard.mode(), arguments.state(), Node(()).birth
    gradients = [x._grad for x in (*guard.tensors, *arguments.tensors)]
    given_modules = Snapshot()
    for module in (below for given in arguments.modules for below in given.modules()):
        given_modules.watch(vars(module))
    given_modules.take()
    integers, counting = integer_attributes(arguments.objects), Counting()
    with counting.watching(arguments.counters, arguments.objects):
        result = session.call(function, args, kwargs)
    result = counting.plain_result(result)
    cases.counter_names = with_changes(cases.counter_names, integers)
    try:
        _check_call(call, before, static=True)
        counting.check()
        if not given_modules.holds():
            raise UnprovableError("it changes the attributes of a module that it is given")
        _check_gradients(session, gradients, [*guard.tensors, *arguments.tensors])
        if not guard.holds() or guard.mode() != mode:
            raise UnprovableError("it replaces a tensor or a module, or changes a module's mode")
        # A tensor can also have appeared where the guard saw none, as a table that is built on first use does.
        if guard.has_new_module_tensors():
            shelf.static_guard = None
            raise UnprovableError("it stores a new tensor in a module")
        case.replays[mode] = Replay(guard, session, arguments, result, _draws_of(session), start, counting)
        cases.note_success(arguments)
    except UnprovableError as obstacle:
        cases.note_failure(arguments, str(obstacle))
    return result


def _check_call(call: Call, before: list[Any], static: bool) -> None:
    after = Arguments(call.args, call.kwargs, static, call.arguments.counter_names)
    if after.signature != call.arguments.signature or after.state() != before:
        raise UnprovableError(f"it changes Python state in its arguments{_named_holder(after)}")
    if call.session.interruption is not None:
        raise UnprovableError(call.session.interruption)
    if call.session.last_run is None:
        raise UnprovableError("it runs no operator")


def _named_holder(after: Arguments) -> str:
    classes = [type(x).__name__ for x in after.objects if type(x).__module__ not in ("builtins", "collections")]
    return f", which hold a {classes[0]}" if classes else ""


def _check_gradients(session: Session, before: list[Tensor | None], tensors: list[Tensor]) -> None:
    """No guard watches `grad`, which training replaces on every step."""
    assert session.last_run is not None
    if any(x._grad is not gradient for x, gradient in zip(tensors, before, strict=True)):
        raise UnprovableError("it sets a tensor's grad")
    gradients = {id(x._storage) for x in before if x is not None}
    if any(id(x._storage) in gradients for x in session.last_run.sources):
        raise UnprovableError("it uses a tensor's grad")


def _draws_of(session: Session) -> list[tuple[int, int]]:
    if session.uses_generator_state:
        raise UnprovableError("it reads or sets a generator's state, or draws from one of its own")
    return session.draws
