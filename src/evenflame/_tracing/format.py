"""The trace file: a line of JSON for each fact, so that any prefix of it is a trace. docs/verifying.md describes it."""

from __future__ import annotations

import array
import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

VERSION = 2
NO_EVENT = -1
LONGEST_LINE = 1 << 20
_FORMAT = "evenflame trace"


class Kind:
    OPERATOR = "operator"
    EMPTY = "empty"
    """Memory was allocated and not initialised."""
    READ = "read"
    """Python took a tensor's values."""
    CONSULTED = "consulted"
    """As `READ`, but the values are no result: a loader's seed, say, or a buffer that is about to be filled."""
    TRAINED = "trained"
    """An optimizer has stepped. The inputs are its parameters."""


class Site(NamedTuple):
    """An operator at one place in a program, with the types that it gave there."""

    operator: str
    types: str
    file: str
    line: int
    module: str
    caller_file: str = ""
    caller_line: int = 0
    kind: str = Kind.OPERATOR
    main_thread: bool = True


class Event(NamedTuple):
    site: Site
    step: int
    results: str
    """Fingerprints, with spaces between."""
    inputs: str
    """For each operand, an `Origin`'s letter and then a fingerprint or a number, with spaces between."""
    sources: tuple[int, ...]
    """The number of the event that last wrote each operand's storage, and then each overwritten result's."""
    number: int


class Origin:
    COMPUTED, OUTSIDE, SHARED, NUMBER, SEED = "cosnr"


class TraceWriter:
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        self._file = open(path, "w", encoding="ascii")  # noqa: SIM115
        self._sites = self._events = 0
        self._write({"format": _FORMAT, "version": VERSION, **settings})
        self.flush()

    def _write(self, fact: dict[str, Any]) -> None:
        self._add_line(json.dumps(fact))

    def _add_line(self, line: str) -> None:
        if not self._file.closed:  # A daemon thread may outlive the trace.
            self._file.write(line + "\n")

    def add_site(self, site: Site) -> int:
        self._write({"site": self._sites, **site._asdict()})
        self._sites += 1
        return self._sites - 1

    def add_event(self, site: int, step: int, results: str, inputs: str, sources: list[int]) -> int:
        self._add_line(f'[{site},{step},"{results}","{inputs}",{sources}]')
        self._events += 1
        return self._events - 1

    def flush(self) -> None:
        if not self._file.closed:
            self._file.flush()

    def close(self) -> None:
        self._write({"end": True})
        self._file.close()


class TraceReader:
    """Iterate for the events. After that, `complete` says whether the run reached its end."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file, self._line_number, self.complete = path, file, 0, False
        self._sites: list[Site] = []
        self._offsets = array.array("q")
        first = self._next_line().removeprefix(codecs.BOM_UTF8)
        try:
            self.settings = self._parse(first)
        except ValueError:
            self.settings = None
        if not isinstance(self.settings, dict) or self.settings.get("format") != _FORMAT:
            why = "it is empty" if not first else "it is UTF-16 or binary" if b"\0" in first else "its header is wrong"
            raise ValueError(f"{path} is not an evenflame trace: {why}.")
        if (version := self.settings.get("version")) not in (1, VERSION):
            raise ValueError(f"{path} is a trace of version {version!r}, and this evenflame reads up to {VERSION}.")

    def _next_line(self) -> bytes:
        self._line_number += 1
        if len(line := self._file.readline(LONGEST_LINE + 1)) > LONGEST_LINE:
            raise self._damaged(f"it is over the limit of {LONGEST_LINE:,} bytes")
        return line

    def _damaged(self, why: str) -> ValueError:
        return ValueError(f"{self.path} is damaged at line {self._line_number}: {why}.")

    def _parse(self, line: bytes) -> Any:
        try:
            return json.loads(line.decode())
        except (ValueError, RecursionError):
            raise self._damaged("it is not JSON") from None

    def event_at(self, number: int, file: BinaryIO) -> Event:
        """One that iterating has passed, from the trace opened again."""
        file.seek(self._offsets[number])
        site, step, results, inputs, sources = json.loads(file.readline())
        return Event(self._sites[site], step, results, inputs, tuple(sources), number)

    def __iter__(self) -> Iterator[Event]:
        sites, offset = self._sites, self._file.tell() if self._file.seekable() else 0
        while line := self._next_line():
            offset += len(line)
            if line.isspace():
                continue
            try:
                fact = self._parse(line)
            except ValueError:
                if line.endswith(b"\n"):
                    raise
                return  # The writer was killed in the middle of this line.
            match fact:
                case [int(site), int(step), str(results), str(inputs), *rest] if 0 <= site < len(sites) and (
                    not rest or type(rest[0]) is list
                ):
                    self._offsets.append(offset - len(line))
                    yield Event(sites[site], step, results, inputs, tuple(*rest[:1]), len(self._offsets) - 1)
                case {
                    "site": int(number),
                    "operator": str(operator),
                    "types": str(types),
                    "file": str(file),
                    "line": int(line_number),
                    "module": str(module),
                } if number == len(sites):
                    added = {name: fact.get(name, default) for name, default in Site._field_defaults.items()}
                    if any(type(added[name]) is not type(default) for name, default in Site._field_defaults.items()):
                        raise self._damaged("a site has a field of the wrong type")
                    sites.append(Site(operator, types, file, line_number, module, **added))
                case {"end": True}:
                    self.complete = True
                case _:
                    raise self._damaged("it is no event, site or end")
