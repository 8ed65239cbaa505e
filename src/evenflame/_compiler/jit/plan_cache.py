"""All the plans that one compiled function keeps."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any

from evenflame._compiler.jit.families import Member, Relatives
from evenflame._compiler.jit.outlines import outline_of
from evenflame._compiler.jit.private_copies import PrivateCopies
from evenflame._compiler.jit.recording import Recording
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.specialization import Specialization

MOST_PLANS = 64

_clock = itertools.count()


class PlanCache:
    """The plan that was used longest ago makes way for a new one."""

    def __init__(self, backend: Backend | None) -> None:
        self.backend = backend
        self.private_copies = PrivateCopies()
        self.plans: dict[tuple[Any, ...], list[Any]] = {}
        self.misses = 0
        """How many recordings had to be compiled."""
        self._relatives: dict[tuple[Any, ...], Relatives] = {}

    def find(
        self,
        recording: Recording,
        alive: tuple[int, ...],
        layout: tuple[Any, ...],
        keeps_layouts: bool,
        parameters: Collection[int],
    ) -> Specialization | Member:
        """`parameters` holds the ids of the storages of weights."""
        key = tuple(recording.steps), alive, layout, keeps_layouts
        if (entry := self.plans.get(key)) is None:
            if len(self.plans) >= MOST_PLANS:
                self.plans.pop(min(list(self.plans.items()), key=lambda item: item[1][1])[0], None)
            # A foreign back end compiles for fixed sizes, and a `layout` holds byte offsets.
            member = None if self.backend or layout else self._member(recording, alive, keeps_layouts, parameters)
            if member is None or not member.is_covered():
                self.misses += 1
            trace: Any = recording
            entry = self.plans[key] = [member or Specialization(trace, alive, self.backend, keeps_layouts), 0]
        entry[1] = next(_clock)
        plan: Specialization | Member = entry[0]
        return plan

    def _member(
        self, recording: Recording, alive: tuple[int, ...], keeps_layouts: bool, parameters: Collection[int]
    ) -> Member | None:
        """The plan that the recording shares with others of other sizes. The first of an outline has its own."""
        outline, integers = outline_of(recording.steps)
        # Weights of other shapes belong to another layer, and could not be packed if their sizes were symbols.
        weights = tuple([x._type for x in recording.externals if id(x._storage) in parameters])
        key = outline, weights, alive, keeps_layouts
        if (relatives := self._relatives.get(key)) is None:
            if len(self._relatives) >= MOST_PLANS:
                self._relatives.pop(next(iter(self._relatives)), None)
            self._relatives[key] = Relatives(integers, recording.numbers)
            return None
        return relatives.member_for(recording, integers) or relatives.new_member(
            recording, integers, alive, keeps_layouts
        )
