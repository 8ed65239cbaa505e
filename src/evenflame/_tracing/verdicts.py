"""Whether two runs of a program came to the same results, printed the same text and saved the same files."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evenflame._tracing.comparison import CAUSES, describe, explain
from evenflame._tracing.format import Origin
from evenflame._tracing.outcomes import Outcome, root_cause
from evenflame._tracing.saved_files import digests_of_written_files
from evenflame._tracing.terminal import printable

_TIME_OF_DAY = re.compile(r"(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d([.,]\d+)?")
_LONGEST_SHOWN = 200
_IF_A_TIME = "Every tensor result is the same. If this holds a time or the like, leave it out with --ignore PATTERN."


class Difference(NamedTuple):
    report: str
    is_explained: bool = False
    """Whether the cause is certain, so that more runs would tell nothing."""


class Run:
    """All that one run left behind, but for the lines and paths that match any of `ignored`."""

    def __init__(self, trace: Path, stdout: bytes, stderr: bytes, ignored: Sequence[re.Pattern[str]]) -> None:
        def kept(texts: Iterable[str]) -> list[str]:
            return [text for text in texts if not any(pattern.search(text) for pattern in ignored)]

        self.outcome = Outcome(trace)
        self.printed = kept(stdout.decode(errors="backslashreplace").split("\n"))
        # Progress bars, which redraw their line, and the times in logs go to this stream.
        messages = stderr.decode(errors="backslashreplace").split("\n")
        self.messages = kept(_TIME_OF_DAY.sub("<time>", line) for line in messages if "\r" not in line)
        digests = digests_of_written_files(trace)
        self.files = {path: digests[path] for path in kept(digests)}


def difference(first: Run, second: Run) -> Difference | None:
    return _in_results(first.outcome, second.outcome) or _in_text(first, second) or _in_files(first, second)


def _in_results(first: Outcome, second: Outcome) -> Difference | None:
    ours, theirs = first.unmatched(second), second.unmatched(first)
    if ours and theirs:
        partner = next((event for event in theirs if event.site == ours[0].site), theirs[0])
        cause = root_cause((first, second), (ours[0], partner))
        text, is_certain = explain(*cause, (first.trace, second.trace))
        lines = ["A result differs between runs:", *describe(ours[0])]
        lines = [*lines, "The difference begins at:"] if cause[0] is not ours[0] else lines[:1]
        return Difference("\n".join([*lines, text]), is_certain)
    if ours or theirs:
        lines = ["Only one of the runs has this result:", *describe((ours or theirs)[0])]
        return Difference("\n".join([*lines, "Likely cause: the program took another path."]))
    if found := first.unseeded_draw(second):
        lines = ["A result is equal only by luck:", *describe(found[1]), "It is computed from:", *describe(found[0])]
        return Difference("\n".join([*lines, f"Likely cause: {CAUSES[Origin.SEED]}"]), True)
    return None


def _in_text(first: Run, second: Run) -> Difference | None:
    for number, pair in enumerate(itertools.zip_longest(first.printed, second.printed), 1):
        if pair[0] != pair[1]:
            return _showing(f"The runs print different text, from line {number:,}:", pair)
    # The first run alone may say that it fills a cache.
    if theirs := _lacking(second.messages, first.messages):
        pair = (*_lacking(first.messages, second.messages), None)[0], theirs[0]
        return _showing("The runs write different text to standard error:", pair)
    return None


def _in_files(first: Run, second: Run) -> Difference | None:
    """By contents, since names often hold the time. The first run alone may fill a cache."""
    if changed := [path for path, digest in second.files.items() if first.files.get(path, digest) != digest]:
        return Difference(f"The runs save different bytes to {printable(changed[0])}.\n{_IF_A_TIME}")
    if new := _lacking(second.files.values(), first.files.values()):
        path = next(path for path, digest in second.files.items() if digest == new[0])
        return Difference(f"No file of the first run has the bytes of {printable(path)}.\n{_IF_A_TIME}")
    return None


def _lacking(items: Iterable[str], others: Iterable[str]) -> list[str]:
    return list(collections.Counter(items) - collections.Counter(others))


def _showing(title: str, pair: Iterable[str | None]) -> Difference:
    shown = [f"  {'(nothing)' if line is None else printable(line[:_LONGEST_SHOWN])}" for line in pair]
    return Difference("\n".join([title, *shown, _IF_A_TIME]))
