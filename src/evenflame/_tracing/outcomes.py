"""A run's results, as opposed to all that it computed, and the way back from one that differs to its cause.

A result is a value that Python reads, or the weights after an optimizer's step. In a program with neither, it is
whatever no later operator uses. Results are compared in any order, since threads and sets may reorder them harmlessly.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from pathlib import Path

from evenflame._tracing.format import NO_EVENT, Event, Kind, Origin, TraceReader

Pair = tuple[Event, Event]


def _values(event: Event) -> tuple[str, ...]:
    return tuple(event.results.split() or (x[1:] for x in event.inputs.split()))


def _seed(event: Event) -> str | None:
    return next((x for x in event.inputs.split() if x[0] == Origin.SEED), None)


class Outcome:
    """What one trace's run came to."""

    def __init__(self, path: Path) -> None:
        self.results: list[Event] = []
        self.seeds: set[str | None] = {None}
        self.operators = 0
        unused: dict[int, None] = {}
        with path.open("rb") as file:
            self.trace = TraceReader(path, file)
            for event in self.trace:
                self.seeds.add(_seed(event))
                if event.site.kind == Kind.OPERATOR:
                    self.operators += 1
                elif event.site.kind in (Kind.READ, Kind.TRAINED):
                    self.results.append(event)
                if not self.results:
                    for source in event.sources:
                        unused.pop(source, None)
                    if event.site.kind == Kind.OPERATOR:
                        unused[event.number] = None
        if not self.results:
            self.results = [event for event in self._events() if event.number in unused]

    def _events(self) -> Iterator[Event]:
        with self.trace.path.open("rb") as file:
            yield from TraceReader(self.trace.path, file)

    def unmatched(self, other: Outcome) -> list[Event]:
        """The results that the other run lacks, in order."""

        def key(event: Event) -> tuple[object, ...]:
            return event.site.file, event.site.line, event.site.types, _values(event)

        theirs, found = collections.Counter(map(key, other.results)), []
        for event in self.results:
            theirs[key(event)] -= 1
            if theirs[key(event)] < 0:
                found.append(event)
        return found

    def unseeded_draw(self, other: Outcome) -> tuple[Event, Event] | None:
        """A draw with a seed that the other run lacks, and a result that is computed from it, even if equal by luck."""
        if self.seeds <= other.seeds:
            return None
        wanted = {event.number for event in self.results}
        draws: dict[int, Event] = {}
        for event in self._events():
            operands = event.sources[: len(event.inputs.split())]
            draw = next((draws[source] for source in operands if source in draws), None)
            if draw := draw or (None if _seed(event) in other.seeds else event):
                if event.number in wanted:
                    return draw, event
                draws[event.number] = draw
        return None


def root_cause(outcomes: tuple[Outcome, Outcome], pair: Pair) -> Pair:
    """Follow two events that differ back through their operands, to two whose operands' makers do not differ."""
    with outcomes[0].trace.path.open("rb") as first_file, outcomes[1].trace.path.open("rb") as second_file:

        def differing_writers(first: int, second: int) -> Pair | None:
            """A write to one part of a storage may hide an earlier one to another, so go on past those that agree."""
            while NO_EVENT not in (first, second):
                x, y = outcomes[0].trace.event_at(first, first_file), outcomes[1].trace.event_at(second, second_file)
                if x.results != y.results:
                    return x, y
                first, second = ((*event.sources[len(event.inputs.split()) :], NO_EVENT)[0] for event in (x, y))
            return None

        while pair[0].site[:2] == pair[1].site[:2]:
            inputs = list(zip(pair[0].inputs.split(), pair[1].inputs.split(), strict=False))
            suspects = [at for at, (x, y) in enumerate(inputs) if x[1:] != y[1:]]
            # An overwritten operand has no fingerprint. It must be the cause if nothing else is.
            suspects = suspects or [at for at, (x, _) in enumerate(inputs) if not x[1:]]
            earlier = (differing_writers(pair[0].sources[at], pair[1].sources[at]) for at in suspects)
            if (found := min(filter(None, earlier), key=lambda pair: pair[0].number, default=None)) is None:
                break
            pair = found
    return pair
