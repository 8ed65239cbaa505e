"""What a compiled function has learnt of its calls, by their signatures."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from evenflame._codegen.weak import WeakSet
from evenflame._compiler.guards.guards import Guard
from evenflame._compiler.guards.static import StaticGuard
from evenflame._compiler.jit.arguments import Arguments
from evenflame._compiler.jit.counters import CounterNames
from evenflame._compiler.jit.replay import Replay
from evenflame.nn.modules.module import COMPILED_CASES, Module

_MOST_CASES = 1024
_CASES_LEARNT_AT_ONCE = 4
_REPLAYS_THAT_REPAY_LEARNING = 16


class Case:
    """What is known of the calls with one signature."""

    def __init__(self, wait: int) -> None:
        self.replays: dict[Hashable, Replay] = {}
        """With static=True there is one for each mode of the modules. Otherwise the only key is None."""
        self.replayed = 0
        self.guard: Guard | None = None
        """From a first watched call, for the second to confirm."""
        self.is_screened = False
        """Whether an ordinary call has met the conditions that can be checked without watching, which is slow."""
        self.wait = wait
        """How many calls go by before the next is watched."""
        self._patience = 1

    def forget(self) -> None:
        """A guard that keeps failing soon after it was made is made ever less often."""
        self._patience = 1 if self.replayed >= _REPLAYS_THAT_REPAY_LEARNING else 2 * self._patience
        self.replays = {}
        self.replayed = 0
        self.wait = self._patience - 1


class Shelf:
    """The cases that one object keeps alive."""

    def __init__(self) -> None:
        self.cases: dict[Hashable, Case] = {}
        self.static_guard: tuple[Hashable, StaticGuard] | None = None
        """The latest, with the ids of the arguments that it was made from."""

    def case(self, signature: Hashable) -> Case:
        if (known := self.cases.get(signature)) is not None:
            return known
        if len(self.cases) >= _MOST_CASES:
            self.cases.pop(next(iter(list(self.cases))), None)
        # Where sizes keep changing, few come back often enough to repay being watched.
        wait = _REPLAYS_THAT_REPAY_LEARNING if len(self.cases) >= _CASES_LEARNT_AT_ONCE else 0
        return self.cases.setdefault(signature, Case(wait))

    def drop_replays_of(self, guard: StaticGuard) -> None:
        """They are out of date, and would keep replaced weights alive."""
        for case in list(self.cases.values()):
            case.replays = {mode: replay for mode, replay in case.replays.items() if replay.guard is not guard}


class _ModuleShelves(dict["weakref.ref[Cases]", Shelf]):
    """A module's shelf for each compiled function. A copy of the module starts with none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ModuleShelves, ()


class Cases:
    """A guard refers to all of its model. So the cases of a call that is given a module, as a compiled method is,
    are kept by that module, and go when it does.
    """

    def __init__(self) -> None:
        self.obstacles: dict[Hashable, str] = {}
        """By the arguments' outline: why the Python was not skipped."""
        self.counter_names: CounterNames = {}
        self.has_replays = False
        """Whether any has been learnt. Until then a call's arguments need not be looked at to find one."""
        self._own = Shelf()
        self._lent: WeakSet[Shelf] = WeakSet()
        self._key = weakref.ref(self)
        self._waits: dict[Hashable, list[int]] = {}

    def __iter__(self) -> Iterator[Case]:
        return iter([case for shelf in (self._own, *self._lent) for case in shelf.cases.values()])

    def clear(self) -> None:
        self.obstacles.clear()
        self.counter_names = {}
        self.has_replays = False
        self._waits.clear()
        for shelf in (self._own, *self._lent):
            shelf.cases, shelf.static_guard = {}, None

    def shelf(self, arguments: Arguments) -> Shelf:
        if not arguments.modules:
            return self._own
        shelves = [self._shelf_in(module) for module in arguments.modules]
        if len(shelves) == 1:
            return shelves[0]
        # Of a teacher and its many students, the one with the fewest cases is likely to be the first to go.
        return min(shelves, key=lambda shelf: (arguments.signature not in shelf.cases, len(shelf.cases)))

    def _shelf_in(self, module: Module) -> Shelf:
        if (shelves := vars(module).get(COMPILED_CASES)) is None:
            shelves = vars(module)[COMPILED_CASES] = _ModuleShelves()
        if (shelf := shelves.get(self._key)) is None:
            for dead in [key for key in shelves if key() is None]:
                del shelves[dead]
            shelf = shelves[self._key] = Shelf()
            self._lent.add(shelf)
        return shelf

    def is_worth_watching(self, arguments: Arguments) -> bool:
        """Watching is slow, and what stopped one call will stop it at other sizes too. So such calls wait together."""
        if (wait := self._waits.get(arguments.outline)) is None:
            return True
        wait[0] -= 1
        return wait[0] < 0

    def note_failure(self, arguments: Arguments, obstacle: str) -> None:
        if len(self.obstacles) >= _MOST_CASES:
            self.obstacles.clear()
            self._waits.clear()
        # What stops a call twice is in its code, and is not a thing of its first calls.
        growth = 64 if self.obstacles.get(arguments.outline) == obstacle else 4
        self.obstacles[arguments.outline] = obstacle
        patience = growth * self._waits[arguments.outline][1] if arguments.outline in self._waits else 16
        self._waits[arguments.outline] = [patience, patience]

    def note_success(self, arguments: Arguments) -> None:
        self.has_replays = True
        self.obstacles.pop(arguments.outline, None)
        self._waits.pop(arguments.outline, None)
