"""All the plans that one compiled function keeps."""

from __future__ import annotations

import itertools
from typing import Any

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

    def find(
        self, recording: Recording, alive: tuple[int, ...], layout: tuple[Any, ...], keeps_layouts: bool
    ) -> Specialization:
        key = tuple(recording.steps), alive, layout, keeps_layouts
        if (entry := self.plans.get(key)) is None:
            self.misses += 1
            if len(self.plans) >= MOST_PLANS:
                self.plans.pop(min(list(self.plans.items()), key=lambda item: item[1][1])[0], None)
            entry = self.plans[key] = [Specialization(recording, alive, self.backend, keeps_layouts), 0]
        entry[1] = next(_clock)
        plan: Specialization = entry[0]
        return plan
