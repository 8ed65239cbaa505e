"""Find the first operator at which two traces part, and say why if that can be told."""

from __future__ import annotations

import itertools
import linecache
import os
from dataclasses import dataclass
from pathlib import Path

from evenflame._tracing.format import Event, Origin, TraceReader
from evenflame._tracing.terminal import printable

_CAUSES = {
    Origin.SEED: "the random generator has another seed. Call manual_seed with a fixed number before the first draw.",
    Origin.OUTSIDE: "data entered from outside: from Python values, NumPy, a file, a worker or another thread.",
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
        lines = [f"The runs first differ at operator {self.agreed + 1:,}.", *_describe(first)]
        if _call(first) != _call(second):
            cause = "the program took another path, or its shapes differ."
            return "\n".join([*lines, "The other run has:", *_describe(second), f"Likely cause: {cause}"])
        pairs = itertools.zip_longest(first.inputs.split(), second.inputs.split(), fillvalue="?")
        differing = {at: (x, y) for at, (x, y) in enumerate(pairs, 1) if x[1:] != y[1:]}
        listed = ", ".join(_describe_input(at, *pair) for at, pair in differing.items())
        lines.append(f"  inputs:   {f'already differed: {listed}' if differing else 'were the same'}")
        origins = {x[0] for pair in differing.values() for x in pair}
        cause = next((text for origin, text in _CAUSES.items() if origin in origins), self._cause_with_equal_inputs())
        return "\n".join([*lines, f"Likely cause: {cause}"])

    def _cause_with_equal_inputs(self) -> str:
        versions = [trace.settings.get("numerics_version") for trace in self.traces]
        if versions[0] != versions[1]:
            return f"the runs have different numerics versions, {versions[0]!r} and {versions[1]!r}."
        # An overwritten input is recorded as its origin alone.
        if self.events[0] and {Origin.OUTSIDE, Origin.SHARED} & set(self.events[0].inputs.split()):
            return f"the tensor that was overwritten already differed, since {_CAUSES[Origin.OUTSIDE]}"
        return "another setting of the operator or another tensor to overwrite. If not, it is a fault in evenflame."

    def _early_end(self) -> str:
        lines = [f"The first {self.agreed:,} operators gave the same bits."]
        for trace, event in zip(self.traces, self.events, strict=True):
            if event is not None:
                lines += [f"{trace.path.name} goes on with:", *_describe(event)]
            else:
                lines.append(f"{trace.path.name} {'ends' if trace.complete else 'was cut short'} there.")
        return "\n".join(lines)


def _call(event: Event) -> tuple[str, str]:
    """Files and lines may differ between machines and commits."""
    return event.site.operator, event.site.types


def _describe_input(position: int, first: str, second: str) -> str:
    is_number = first[0] in (Origin.NUMBER, Origin.SEED)
    return printable(f"operand {position}" + (f" ({first[1:]} against {second[1:]})" if is_number else ""))


def _describe(event: Event) -> list[str]:
    site = event.site
    # A trace may name any path, so only what looks like the program's source is opened.
    is_source = site.file.endswith(".py") and os.path.isfile(site.file)
    text = linecache.getline(site.file, site.line).strip() if is_source else ""
    facts = {
        "operator": f"{site.operator} -> {site.types}",
        "source": f"{site.file}:{site.line}  {text}".rstrip(),
        "module": site.module or "none",
        "step": f"{event.step} (optimizer steps so far)",
    }
    return [f"  {name + ':':<10}{printable(value)}" for name, value in facts.items()]


def compare(first: Path, second: Path) -> Comparison:
    with first.open("rb") as first_file, second.open("rb") as second_file:
        traces, agreed = (TraceReader(first, first_file), TraceReader(second, second_file)), 0
        for x, y in itertools.zip_longest(*traces):
            if x is None or y is None or x.results != y.results or _call(x) != _call(y):
                return Comparison(agreed, (x, y), traces)
            agreed += 1
        return Comparison(agreed, (None, None), traces)
