"""All the plans that one compiled function keeps."""

from __future__ import annotations

import itertools
from typing import Any

from evenflame._compiler.jit.families import Member, Relatives
from evenflame._compiler.jit.first_family import first_family
from evenflame._compiler.jit.outlines import outline_of
from evenflame._compiler.jit.private_copies import PrivateCopies
from evenflame._compiler.jit.recording import Request
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.likely_sizes import is_a_model
from evenflame._compiler.runtime.specialization import Specialization

MOST_PLANS = 64

_clock = itertools.count()


class PlanCache:
    """The plan that was used longest ago makes way for a new one."""

    def __init__(self, backend: Backend | None, dynamic: bool | None = None) -> None:
        self.backend = backend
        self.dynamic = dynamic
        """Whether the first recording of an outline also starts the plan for other sizes. None leaves it to a rule."""
        self.private_copies = PrivateCopies()
        self.plans: dict[tuple[Any, ...], list[Any]] = {}
        self.misses = 0
        """How many recordings had to be compiled."""
        self._relatives: dict[tuple[Any, ...], Relatives] = {}

    def find(self, request: Request, reads_text: bool) -> Specialization | Member:
        """`reads_text` says that this is inference on token ids, which come in all lengths."""
        recording = request.recording
        key = tuple(recording.heads), recording.wiring, request.alive, request.layout, request.keeps_layouts
        if (entry := self.plans.get(key)) is None:
            if len(self.plans) >= MOST_PLANS:
                self.plans.pop(min(list(self.plans.items()), key=lambda item: item[1][1])[0], None)
            # A foreign back end compiles for fixed sizes, and a `layout` holds byte offsets.
            member = None if self.backend or request.layout else self._member(request, reads_text)
            if member is None or not member.is_covered():
                self.misses += 1
            trace: Any = recording
            plan = member or Specialization(trace, request.alive, self.backend, request.keeps_layouts)
            entry = self.plans[key] = [plan, 0]
        entry[1] = next(_clock)
        found: Specialization | Member = entry[0]
        return found

    def _member(self, request: Request, reads_text: bool) -> Member | None:
        """The plan that the recording shares with others of other sizes. None if it needs its own."""
        recording, alive, keeps_layouts = request.recording, request.alive, request.keeps_layouts
        outline, integers = outline_of(recording)
        # Weights of other shapes belong to another layer, and could not be packed if their sizes were symbols.
        weights = tuple([x._type for x in recording.externals if id(x._storage) in request.weights])
        key = outline, weights, alive, keeps_layouts
        if (relatives := self._relatives.get(key)) is None:
            if len(self._relatives) >= MOST_PLANS:
                self._relatives.pop(next(iter(self._relatives)), None)
            relatives = self._relatives[key] = Relatives(integers, recording.numbers)
            # Not `weights`, since a quantized model keeps its own in buffers.
            constants = (request.sources[at]._type for at in request.choices.candidates)
            is_dynamic = reads_text and is_a_model(constants) if self.dynamic is None else self.dynamic
            if is_dynamic and (family := first_family(request, integers)) is not None:
                relatives.start_with(family)
                if member := relatives.member_for(recording, integers):
                    self.misses += 1
                    return member
            return None
        return relatives.member_for(recording, integers) or relatives.new_member(
            recording, integers, alive, keeps_layouts
        )
