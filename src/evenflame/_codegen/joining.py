"""Join linked programs into one by copying their words, which costs far less than linking their launches again."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen import guard_pages
from evenflame._codegen.buffers import ALIGNMENT, Argument, Region, Table, Temporary, round_up
from evenflame._codegen.builtin import MAX_ARGUMENTS
from evenflame._codegen.heap import Space
from evenflame._codegen.kernel import Word
from evenflame._codegen.program import Program
from evenflame._codegen.runtime import Slot

Call = tuple[Program, Sequence[Word]]
"""A program, and all that its `run` takes: constants, and places in temporaries and in the joined one's arguments."""

_ZERO, _TEMPORARIES, _FIRST_ARGUMENT = int(Slot.ZERO), int(Slot.TEMPORARIES), len(Slot)


class Joined(Program):
    """Runs `calls` in order. It has no `plan`, and keeps none of theirs, since those are far larger than words."""

    def __init__(self, calls: Sequence[Call], argument_count: int) -> None:
        if argument_count > MAX_ARGUMENTS:
            raise RuntimeError(f"an operator or graph takes at most {MAX_ARGUMENTS} tensors, not {argument_count}.")
        parts = [program for program, _ in calls]
        self.derived = []
        self.owners = [owner for program in dict.fromkeys(parts) for owner in program.owners]
        self.outlines = [outline for program in parts for outline in program.outlines]
        self.cycles = sum(program.cycles for program in parts)
        self.scratch_size = max((program.scratch_size for program in parts), default=0)

        # Each use of a program gets temporaries of its own, so that they live no longer than it.
        slots = [[(Temporary(program.temporaries_size), 0), *arguments] for program, arguments in calls]
        places = self._places(slots)
        steps = [len(self.outlines)]
        for program, given in zip(parts, slots, strict=True):
            (words, positions), start = program.relocatable, len(steps)
            steps += words
            for at in positions:
                region, offset = given[0 if words[at] == _TEMPORARIES else words[at] - _FIRST_ARGUMENT + 1]
                steps[start + at], base = places[region]
                steps[start + at + 1] += base + offset
        self._set_steps(steps)
        self.size = 8 * len(steps) + sum(x.data.nbytes for x in self.owners if isinstance(x, Table))
        """The bytes that it holds between runs."""

    def _places(self, slots: Sequence[Sequence[Word]]) -> dict[Region | None, tuple[int, int]]:
        """Each region's slot and offset. Temporaries come and go as they would on the heap, were the calls separate."""
        last_uses = {region: given for given in slots for region, _ in given}
        places: dict[Region | None, tuple[int, int]] = {None: (_ZERO, 0)}
        places |= {x: (_FIRST_ARGUMENT + x.position, 0) for x in last_uses if isinstance(x, Argument)}
        self.temporaries_size = 0
        if guard_pages.SIDE:
            self.owners.append(guarded := guard_pages.guarded_regions([x for x in last_uses if x is not None]))
            return places | {region: (_ZERO, address) for region, (_, address) in guarded.items()}
        space, held = Space(0, 1 << 62), {}
        for given in slots:
            for region, _ in given:
                if region not in places:
                    assert isinstance(region, Temporary)
                    size = round_up(region.size, ALIGNMENT)
                    if (start := space.take(size) if size else 0) is None:
                        raise RuntimeError(f"not enough memory: cannot allocate {size:,} bytes.")
                    places[region] = _TEMPORARIES, start
                    if size:
                        held[region] = start, start + size
                        self.temporaries_size = max(self.temporaries_size, start + size)
            for region, _ in given:
                if last_uses[region] is given and region in held:
                    space.give_back(*held.pop(region))
        return places
