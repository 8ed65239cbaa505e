"""The calls that a session logged, numbered so that the same calls on the same types make the same key."""

from __future__ import annotations

import copy
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.jit.numbering import numbering_builtin
from evenflame._compiler.runtime.specialization import ConstantChoices
from evenflame._compiler.tracing.trace import Calls, Window
from evenflame._core.execution import Runner
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType

Place = tuple[Storage, int, TensorType]
"""Where a tensor lay when a call was logged: its storage, byte offset and type. The tensor may be rebound later."""

Entry = tuple[Runner, tuple[Place, ...], tuple[Place, ...], tuple[float, ...]]
"""One call: its runner, its tensor operands followed by any targets, its new tensors, and its number operands."""

_ALONE = next(map(sys.getrefcount, [object()]))
_NO_STORAGE = Storage(0, (None, 0))


class Recording(Calls):
    """The attributes are those of a `Trace`, so that functionalization takes either."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.steps = []
        self.numbers: list[float] = []
        self.externals: list[Tensor] = []
        self.storages: list[Storage] = []
        self.slots: dict[int, int] = {}
        self.outside: set[int] = set()
        """The slots of the storages that no call here made."""
        self.written: set[int] = set()
        self.names: dict[int, str] = {}
        lists = self.steps, self.numbers, self.storages, self.slots, self.outside, self.externals
        numbering_builtin()(tuple(entries), {}, lists, self._note_write)

    def _note_write(self, runner: Runner, taken: Sequence[Place]) -> None:
        self.written.update([self.slots[id(place[0])] for place in taken[-len(runner.output_types) :]])

    def without_tensors(self) -> Recording:
        """The calls alone, which can be kept without keeping any memory alive."""
        bare = copy.copy(self)
        bare.externals, bare.slots, bare.storages = [], {}, [_NO_STORAGE] * len(self.storages)
        return bare

    def with_externals(self, externals: Sequence[Tensor]) -> Recording:
        """The same calls on other tensors from outside, of the same types."""
        filled = copy.copy(self)
        slots = (step.storage for step in self.steps if type(step) is Window and step.offset is None)
        filled.externals = list(externals)
        filled.slots = {id(x._storage): slot for x, slot in zip(externals, slots, strict=True)}
        return filled

    def name_of(self, x: Tensor) -> str:
        return self.names.get(id(x._storage), "")

    def reachable(self) -> tuple[int, ...]:
        """The slots of the storages that were made here and that something else still refers to.

        The entries must have been dropped by now, since they refer to every storage.
        """
        counts = map(sys.getrefcount, self.storages)
        return tuple([slot for slot, count in enumerate(counts) if count > _ALONE and slot not in self.outside])


class Request(NamedTuple):
    """A recording that needs a plan."""

    recording: Recording
    alive: tuple[int, ...]
    """The slots of its results."""
    sources: Sequence[Tensor]
    layout: tuple[Any, ...]
    """How the tensors from outside overlap, if they do."""
    keeps_layouts: bool
    weights: Collection[int]
    """The ids of the parameters' storages."""
    choices: ConstantChoices
