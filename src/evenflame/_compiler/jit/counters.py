"""Replay a call that counts in a Python integer, as the layers of a sliding-window cache do.

Once a call has been seen to change an integer attribute of an object that holds tensors, that attribute is a counter.
Its value is then no part of a signature. While the Python runs, a symbol stands in for it, which records what the code
asked of it and what it became. A replay checks those conditions, and writes the new values.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from evenflame._codegen.symbolic import Evaluator, Symbol, SymInt, Tape, fixed
from evenflame._compiler.guards.guards import UnprovableError
from evenflame._core.pytree import tree_leaves, tree_map
from evenflame._core.tensor import Tensor

Counter = tuple[dict[str, Any], str]
"""An object's attributes, and the name of one of them."""

CounterNames = dict[type, tuple[str, ...]]


class _StandIn(SymInt):
    """Operators get the plain number, on condition that the counter has it."""

    __slots__ = ("__weakref__",)

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_plain(args), **_plain(kwargs or {}))


def _plain(tree: Any) -> Any:
    def plain(x: Any) -> Any:
        return slice(*map(fixed, (x.start, x.stop, x.step))) if type(x) is slice else fixed(x)

    return tree_map(plain, tree)


class _CountingTape(Tape):
    hashed_by_identity_in: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.made: list[weakref.ref[_StandIn]] = []
        self.has_fixed = False

    def _new(self, definition: tuple[Any, ...], hint: float) -> Any:
        if type(hint) is not int:
            for operand in definition[1:]:
                fixed(operand)
            return hint
        self.made.append(weakref.ref(symbol := _StandIn(self, definition, hint)))
        return symbol

    def fix(self, x: Symbol) -> Any:
        self.has_fixed |= self.is_open
        return super().fix(x)


class Counting:
    """What one call does to its counters."""

    def __init__(self) -> None:
        self._tape = _CountingTape()
        self._evaluator: Evaluator | None = None

    @contextlib.contextmanager
    def watching(self, counters: Sequence[Counter], objects: Sequence[Any]) -> Iterator[None]:
        """Stand in for the counters. Afterwards the attributes of all `objects` hold plain numbers again."""
        tape = self._tape
        try:
            for at, (attributes, name) in enumerate(counters):
                attributes[name] = tape.symbol(str(at), attributes[name])
            yield
            finals = [attributes.get(name) for attributes, name in counters]
            if all(type(x) is int or (type(x) is _StandIn and x.tape is tape) for x in finals):
                self._evaluator = Evaluator(tape.conditions, finals)
        finally:
            tape.close()
            tape.conditions.clear()
            for attributes in _attributes_of(objects) if counters else ():
                attributes.update({name: x.hint for name, x in attributes.items() if type(x) is _StandIn})

    def plain_result(self, result: Any) -> Any:
        """A counter that is returned is one whose value the call needs."""
        if not self._tape.made or not any(type(x) is _StandIn for x in tree_leaves(result)):
            return result
        self._tape.has_fixed = True
        return _plain(result)

    def check(self) -> None:
        if self._evaluator is None or self._tape.has_fixed or any(alive() is not None for alive in self._tape.made):
            raise UnprovableError("it needs the value of a counter in its arguments")

    def next_values(self, counters: Sequence[Counter]) -> list[int] | None:
        """None if the Python would take another branch for these counters."""
        assert self._evaluator is not None
        return self._evaluator({str(at): attributes[name] for at, (attributes, name) in enumerate(counters)})


def _attributes_of(objects: Iterable[Any]) -> list[dict[str, Any]]:
    return [vars(x) for x in objects if type(x).__dictoffset__]


def integer_attributes(objects: Iterable[Any]) -> list[tuple[Any, str, int]]:
    """Those of the objects that hold a tensor, with their present values."""
    holders = (x for x in objects if type(x).__dictoffset__ and any(isinstance(y, Tensor) for y in vars(x).values()))
    return [(x, name, value) for x in holders for name, value in vars(x).items() if type(value) is int]


def with_changes(names: CounterNames, before: Iterable[tuple[Any, str, int]]) -> CounterNames:
    """`names`, and the attributes that now hold another integer. Calls that are under way still use the old table."""
    for holder, name, old in before:
        if type(new := vars(holder).get(name)) is int and new != old and name not in names.get(type(holder), ()):
            names = names | {type(holder): (*names.get(type(holder), ()), name)}
    return names
