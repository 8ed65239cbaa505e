"""Find the first operator at which two traces part, and say why if that can be told."""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evenflame._tracing.format import Event, Kind, Origin, TraceReader
from evenflame._tracing.terminal import printable

CAUSES = {
    Origin.SEED: "the random generator has another seed. Call manual_seed with a fixed number before the first draw.",
    Origin.OUTSIDE: "data entered from outside: from Python values, NumPy, a file or a worker.",
    Origin.SHARED: "data entered from outside, through memory that is shared with NumPy or another library.",
    Origin.NUMBER: "a Python number that was passed to the operator differs.",
    Origin.COMPUTED: "every earlier result is equal, so the program chose another tensor, or another part of one.",
}


@dataclass(frozen=True)
class Comparison:
    agreed: int
    """How many operators gave equal results before the traces parted or ended."""
    events: tuple[Event | None, Event | None]
    """What each trace has next, if anything."""
    traces: tuple[TraceReader, TraceReader]

    @property
    def identical(self) -> bool:
        return self.events == (None, None) and all(trace.complete for trace in self.traces)

    def report(self) -> str:
        first, second = self.events
        if self.identical:
            return f"All {self.agreed:,} operators gave the same bits."
        if first is None or second is None:
            return self._early_end()
        return f"The runs first differ at operator {self.agreed + 1:,}.\n{explain(first, second, self.traces)[0]}"

    def _early_end(self) -> str:
        lines = [f"The first {self.agreed:,} operators gave the same bits."]
        for trace, event in zip(self.traces, self.events, strict=True):
            if event is not None:
                lines += [f"{trace.path.name} goes on with:", *describe(event)]
            else:
                lines.append(f"{trace.path.name} {'ends' if trace.complete else 'was cut short'} there.")
        return "\n".join(lines)


def explain(first: Event, second: Event, traces: Sequence[TraceReader]) -> tuple[str, bool]:
    """Where two events that differ were called and the likely cause, and whether that is certain."""
    lines = describe(first)
    if _call(first) != _call(second):
        cause = "the program took another path, or its shapes differ."
        return "\n".join([*lines, "The other run has:", *describe(second), f"Likely cause: {cause}"]), False
    if first.site.kind == Kind.EMPTY:
        return "\n".join([*lines, "Cause: this memory is uninitialised, and is used before anything fills it."]), True
    pairs = itertools.zip_longest(first.inputs.split(), second.inputs.split(), fillvalue="?")
    differing = {at: (x, y) for at, (x, y) in enumerate(pairs, 1) if x[1:] != y[1:]}
    listed = ", ".join(_describe_input(at, *pair) for at, pair in differing.items())
    lines.append(f"  inputs:   {f'already differed: {listed}' if differing else 'were the same'}")
    origins = {x[0] for pair in differing.values() for x in pair}
    cause = next(
        (text for origin, text in CAUSES.items() if origin in origins), _cause_with_equal_inputs(first, traces)
    )
    return "\n".join([*lines, f"Likely cause: {cause}"]), False


def _cause_with_equal_inputs(event: Event, traces: Sequence[TraceReader]) -> str:
    versions = [trace.settings.get("numerics_version") for trace in traces]
    if versions[0] != versions[1]:
        return f"the runs have different numerics versions, {versions[0]!r} and {versions[1]!r}."
    # An overwritten input is recorded as its origin alone.
    if {Origin.OUTSIDE, Origin.SHARED} & set(event.inputs.split()):
        return f"the tensor that was overwritten already differed, since {CAUSES[Origin.OUTSIDE]}"
    return "another setting of the operator or another tensor to overwrite. If not, it is a fault in evenflame."


def _call(event: Event) -> tuple[str, str]:
    """Files and lines may differ between machines and commits."""
    return event.site.operator, event.site.types


def _describe_input(position: int, first: str, second: str) -> str:
    is_number = first[0] in (Origin.NUMBER, Origin.SEED)
    return printable(f"operand {position}" + (f" ({first[1:]} against {second[1:]})" if is_number else ""))


def _cited(file: str, line: int) -> str:
    # A trace may name any path, so only what looks like the program's source is opened.
    is_source = file.endswith(".py") and os.path.isfile(file)
    return f"{file}:{line}  {linecache.getline(file, line).strip() if is_source else ''}".rstrip()


def describe(event: Event) -> list[str]:
    site = event.site
    actions = {Kind.READ: f"Python reads {site.types}", Kind.TRAINED: f"the weights after a step of {site.operator}"}
    facts = {
        "operator": actions.get(site.kind, f"{site.operator} -> {site.types}"),
        "source": _cited(site.file, site.line),
        "from": site.caller_file and _cited(site.caller_file, site.caller_line),
        "module": site.module or "none",
        "thread": "" if site.main_thread else "not the main one",
        "step": f"{event.step} (optimizer steps so far)",
    }
    return [f"  {name + ':':<10}{printable(value)}" for name, value in facts.items() if value]


def _operators(trace: TraceReader) -> Iterator[Event]:
    """Only the main thread's come in an order that two runs share."""
    return (event for event in trace if event.site.kind == Kind.OPERATOR and event.site.main_thread)


def compare(first: Path, second: Path) -> Comparison:
    with first.open("rb") as first_file, second.open("rb") as second_file:
        traces, agreed = (TraceReader(first, first_file), TraceReader(second, second_file)), 0
        for x, y in itertools.zip_longest(*map(_operators, traces)):
            if x is None or y is None or x.results != y.results or _call(x) != _call(y):
                return Comparison(agreed, (x, y), traces)
            agreed += 1
        return Comparison(agreed, (None, None), traces)
