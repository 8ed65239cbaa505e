"""Trace a model once for each side of its branches on sizes.

A trace holds for every size that meets the conditions it recorded. To reach another side, we keep the conditions up to
some point, turn the next one round, and look for sizes that meet those. Such sizes only steer the next trace: if none
are found, that side is left out, and the program refuses the sizes that would take it.
"""

from __future__ import annotations

import collections
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from evenflame._codegen.symbolic import Condition, Evaluator, in_order, is_symbolic, names_in, substituted, typical
from evenflame._core.size_algebra import Decision, Interval, SizeEnvironment

_LARGEST_SIZE_TRIED = 1 << 30
_LONGEST_SCAN = 1100  # Conditions with a remainder in them hold only here and there.
_RANDOM_TRIES = 100


def other_sides(
    first: SizeEnvironment,
    trace: Callable[[dict[str, Any]], SizeEnvironment],
    is_explored: Callable[[SizeEnvironment, Decision], bool],
) -> None:
    """Call `trace` with sizes for each side that `first`, and the traces after it, did not take."""
    taken, waiting = _Fork(), collections.deque([first])
    taken.add_path(first.decisions)
    while waiting:
        environment, node = waiting.popleft(), taken
        for position, decision in enumerate(environment.decisions):
            opposite = str(decision.condition.negated())
            if opposite not in node.ways and is_explored(environment, decision):
                node.ways[opposite] = _Fork()
                if (sizes := _witness(environment, position, node.fixed_values)) is not None:
                    waiting.append(trace(sizes))
                    taken.add_path(waiting[-1].decisions)
            node = node.ways[str(decision.condition)]


class _Fork:
    """The conditions of all traces, as a tree of their texts."""

    def __init__(self) -> None:
        self.ways: dict[str, _Fork] = {}
        self.fixed_values: list[Any] = []
        """Where the model needs a plain number there is a way for each value. These have been taken."""

    def add_path(self, decisions: Sequence[Decision]) -> None:
        node = self
        for decision in decisions:
            if (text := str(decision.condition)) not in node.ways:
                node.ways[text] = _Fork()
                node.fixed_values += [decision.condition.right] if decision.is_fix else []
            node = node.ways[text]


def _witness(environment: SizeEnvironment, position: int, fixed_values: Sequence[Any]) -> dict[str, Any] | None:
    """Sizes that meet the conditions before `position`, and fail that one. A fixed size gets a new value."""
    decision = environment.decisions[position]
    wanted = decision.condition.negated()
    values = sorted(fixed_values) if decision.is_fix else []
    exclusions = [wanted, *(wanted._replace(right=value) for value in values)]
    ranges: Any = decision.ranges
    for condition in (*exclusions, *reversed(exclusions)):  # Each can only narrow a range from an end.
        ranges = ranges if ranges is None else environment.narrowed(ranges, condition)
    if ranges is None or any(least > _LARGEST_SIZE_TRIED for least, _ in ranges.values()):
        return None
    meets_it, meets_all = Evaluator(exclusions, ()), Evaluator([*environment.conditions[:position], wanted], ())
    hints = {name: typical(x) for name, x in environment.dims.items()}
    # Dims that this trace later found to be tied, as a cache's are, move together. Else each would raise in its turn.
    named = set(names_in(wanted[1:]))
    ties = {name: x for name, x in environment.finals.items() if is_symbolic(x) and name not in named}
    for candidate in _candidates(wanted, ranges, hints):
        try:
            if meets_it(candidate) is None:
                continue
            for solved in (ties | decision.solved, decision.solved):
                known: dict[object, Any] = {}
                sizes = candidate | {name: substituted(x, candidate, known) for name, x in solved.items()}
                is_within = all(least <= sizes[name] <= most for name, (least, most) in ranges.items())
                if is_within and meets_all(sizes) is not None:
                    return {name: size for name, size in sizes.items() if name in ranges or type(size) is float}
        except (ArithmeticError, ValueError):
            continue
    return None


def _candidates(wanted: Condition, ranges: Mapping[str, Interval], hints: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Ordinary sizes come first, since 0, 1 and equal sizes take sides of their own."""

    def clamped(sizes: Mapping[str, int]) -> dict[str, Any]:
        return hints | {name: min(max(sizes[name], least), most) for name, (least, most) in ranges.items()}

    names = [name for name in names_in(wanted[1:]) if name in ranges]
    ordinary = clamped({name: hints[name] if hints[name] > 1 else 2 + at for at, name in enumerate(ranges)})
    for name in (name for name in names_in(wanted[1:]) if name not in ranges):
        # A float that is read from data. The numbers in the condition are where its answer is likely to change.
        written = [y for x in in_order(wanted[1:]) for y in x.definition[1:]] + list(wanted[1:])
        for edge in (0.0, *(float(y) for y in written if type(y) in (int, float))):
            for value in (edge + 1, edge - 1, edge, edge / 2, -edge, 1e6 * (edge + 1), -1e6 * (edge + 1)):
                yield clamped(hints) | {name: value}
    starts = [ordinary] if ordinary == clamped(hints) else [ordinary, clamped(hints)]
    for start in starts:
        yield start
        for name in names:
            near = [
                x + step for x in (start[name], _crossing(wanted, start, name, ranges[name])) for step in (0, 1, 2, -1)
            ]
            for size in sorted([*near, *range(ranges[name][0], ranges[name][0] + 3)], key=lambda size: size < 2):
                yield clamped(start | {name: size})
    if any(x.definition[0] not in ("dim", "+", "*", "min", "max") for x in in_order(wanted[1:])):
        for name, step in itertools.product(names, range(_LONGEST_SCAN)):
            yield ordinary | {name: max(ranges[name][0], 0) + step}
    chooser = random.Random(0)
    for _ in range(_RANDOM_TRIES):
        scale = 2 ** chooser.randrange(1, 12)
        start = clamped({name: max(least, 0) + chooser.randrange(scale) for name, (least, _) in ranges.items()})
        yield start
        for name in names[-1:]:
            yield start | {name: _crossing(wanted, start, name, ranges[name])}


def _crossing(wanted: Condition, sizes: dict[str, Any], name: str, limits: Interval) -> int:
    """The size of one dim at which the two sides of a condition meet or pass each other, found by halving."""
    sides = Evaluator((), wanted[1:])

    def order_at(size: int) -> int:
        try:
            left, right = sides(sizes | {name: size}) or (0, 0)
        except (ArithmeticError, ValueError):
            return 0
        return int(left > right) - int(left < right)

    low, high = max(limits[0], -_LARGEST_SIZE_TRIED), min(limits[1], _LARGEST_SIZE_TRIED)
    if (first := order_at(low)) == order_at(high) or first == 0:
        return low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if order_at(middle) == first else (low, middle)
    return high
