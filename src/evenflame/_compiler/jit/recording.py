"""The calls that a session logged, numbered so that the same calls on the same types make the same key."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.forking import cached_property
from evenflame._compiler.jit.numbering import OUTSIDE, WINDOW, numbering_builtin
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
        self.heads: list[Any] = []
        """What each step starts with: a runner, or a window's type."""
        self.numbers: list[float] = []
        self.externals: list[Tensor] = []
        self.storages: list[Storage] = []
        self.slots: dict[int, int] = {}
        self.outside: set[int] = set()
        """The slots of the storages that no call here made."""
        self.written: set[int] = set()
        self.names: dict[int, str] = {}
        lists = self.heads, self.numbers, self.storages, self.slots, self.outside, self.externals
        self.wiring = numbering_builtin()(tuple(entries), (bytearray(), bytearray()), lists, self._note_write)
        """The rest of each step. See `numbering`."""

    @cached_property
    def steps(self) -> list[tuple[Any, ...]]:
        """Only making a plan needs them."""
        words = iter(memoryview(self.wiring).cast("q"))
        steps: list[tuple[Any, ...]] = []
        for head, count in zip(self.heads, words, strict=True):
            if count == WINDOW:
                slot, offset = next(words), next(words)
                steps.append(Window(head, slot, None if offset == OUTSIDE else offset))
            else:
                steps.append((head, *itertools.islice(words, count)))
        return steps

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
