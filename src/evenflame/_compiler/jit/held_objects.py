"""Remember the walk through a large argument, such as a key-value cache, that is passed to call after call.

Walking a decoder's cache takes as long as several of its layers do. A snapshot tells far sooner that nothing changed.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

from evenflame._compiler.guards.snapshots import Snapshot
from evenflame._core.tensor import Tensor

FEWEST_PARTS = 32

_DESCRIBED_FIELDS = ("_type", "_requires_grad", "_node", "_base")


class Walk(NamedTuple):
    """What `Arguments` found inside one object. It does not refer to that object, which may therefore die."""

    parts: list[Any]
    tensors: list[Tensor]
    objects: list[Any]
    seen: dict[int, int]
    """The number that each tensor and object was given, by its id. The first is the holder's."""


class _Entry:
    def __init__(self, holder: object) -> None:
        # The callback is written in C, so that it cannot swallow Ctrl-C. It passes the reference as `pop`'s default.
        self.reference = weakref.ref(holder, functools.partial(_entries.pop, id(holder)))
        self.kind, self.attributes = type(holder), vars(holder)
        self.known: tuple[Walk, Snapshot] | None = None


_entries: dict[int, _Entry] = {}


def recall(holder: object) -> Walk | None:
    if (entry := _entries.get(id(holder))) is None or (known := entry.known) is None:
        return None
    if type(holder) is entry.kind and vars(holder) is entry.attributes and known[1].holds():
        return known[0]
    _entries.pop(id(holder), None)
    return None


def remember(holder: object, walk: Walk) -> None:
    """The first time only notes the holder, since many are made for one call."""
    if (entry := _entries.get(id(holder))) is None:
        _entries[id(holder)] = _Entry(holder)
        return
    snapshot = Snapshot()
    snapshot.watch(vars(holder))
    for x in walk.objects:
        snapshot.watch(x)
        if hasattr(x, "__dict__"):
            snapshot.watch(vars(x))
    for x in walk.tensors:
        snapshot.watch_fields(x, _DESCRIBED_FIELDS)
        snapshot.watch(vars(x))
    snapshot.take()
    entry.known = walk, snapshot
