"""A plan linked for this process: its kernels loaded, and its launches laid out for the runtime."""

from __future__ import annotations

import array
import math
import struct
import time
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar

from evenflame._codegen import guard_pages, jit
from evenflame._codegen.arena import place_temporaries
from evenflame._codegen.buffers import Argument, Region, Table
from evenflame._codegen.builtin import MAX_ARGUMENTS, Header, builtins
from evenflame._codegen.forking import cached_property
from evenflame._codegen.heap import allocate
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.runtime import MAX_KERNEL_WORDS, Slot, Step
from evenflame._codegen.threads import pool

_CYCLES_WORTH_A_THREAD = 6_000
CYCLES_WORTH_THE_GIL = 100_000
SPARE_WORKSPACE_BYTES = 0 if guard_pages.SIDE else 1 << 20
_NOWHERE = int(Slot.ZERO), 0
_NO_WORKSPACE = None, 0

spare_workspaces: list[tuple[object, int]] = []


def _borrow_workspace() -> tuple[object, int]:
    """Allocating one takes longer than a small kernel does, and one that is reused is still in the cache."""
    try:
        return spare_workspaces.pop()
    except IndexError:
        return allocate(SPARE_WORKSPACE_BYTES)


_Kernel = TypeVar("_Kernel")


def encode(
    plan: Plan, locate: Callable[[Region], tuple[int, int]], kernel_word: Callable[[Specialization], _Kernel]
) -> list[int | _Kernel]:
    """The words that the runtime executes. `locate` gives a region's slot and its offset from there."""
    words: list[int | _Kernel] = [len(plan.launches)]
    for launch in plan.launches:
        call = launch.call
        if len(call.words) > MAX_KERNEL_WORDS:
            raise RuntimeError(f"{call.code.name}: {len(call.words)} arguments, over the limit of {MAX_KERNEL_WORDS}.")
        grain = math.ceil(_CYCLES_WORTH_A_THREAD / launch.cost) if launch.cost else launch.tasks
        words += [kernel_word(call.code), launch.tasks, grain, launch.rounds, len(call.words)]
        for region, constant in call.words:
            slot, offset = _NOWHERE if region is None else locate(region)
            words += [slot, offset + constant]
    return words


class _Stopwatch:
    __slots__ = ("report",)

    def __init__(self) -> None:
        self.report: Callable[[str, tuple[str, str], float, float], None] | None = None
        """If set, it is told each launch's kernel, label, start and end."""


stopwatch = _Stopwatch()


class Program:
    """`run` takes an address or a number for each of the plan's arguments, then one for each of `derived`."""

    def __init__(self, plan: Plan, argument_count: int) -> None:
        regions = plan.regions()
        self.plan = plan
        self.owners: list[object] = [region for region in regions if isinstance(region, Table)]
        self.outlines = [(launch.call.code.name, launch.error) for launch in plan.launches]
        """Each launch's kernel, and what its failure means. With `owners`, it is all that running needs of the plan."""
        self.derived = [(region, Program(region.plan, 2)) for region in regions if isinstance(region, Derived)]
        if argument_count + len(self.derived) > MAX_ARGUMENTS:
            raise RuntimeError(f"an operator or graph takes at most {MAX_ARGUMENTS} tensors, not {argument_count}.")
        offsets, self.temporaries_size = place_temporaries(plan)
        self.scratch_size = plan.scratch_size()

        places: dict[Region, tuple[int, int]] = {region: (Slot.TEMPORARIES, at) for region, at in offsets.items()}
        for position, (derived, _) in enumerate(self.derived, argument_count):
            places[derived] = len(Slot) + position, 0
        for region in regions:
            if isinstance(region, Argument):
                places[region] = len(Slot) + region.position, 0
            elif isinstance(region, Table):
                places[region] = Slot.ZERO, region.data.ctypes.data
        if guard_pages.SIDE:
            guarded, self.temporaries_size = guard_pages.guarded_regions(regions), 0
            places |= {region: (Slot.ZERO, address) for region, (_, address) in guarded.items()}
            self.owners.append(guarded)

        self.cycles = sum(launch.rounds * launch.tasks * launch.cost for launch in plan.launches)
        self._set_steps(encode(plan, places.__getitem__, lambda code: jit.kernel_address(code, plan.target)))

    def _set_steps(self, steps: list[int]) -> None:
        is_long = self.cycles > CYCLES_WORTH_THE_GIL
        self._words = array.array("q", [is_long, self.temporaries_size, self.scratch_size, *steps])
        self._address, self._run = self._words.buffer_info()[0], builtins().run

    @cached_property
    def relocatable(self) -> tuple[array.array[int], list[int]]:
        """The launches' words, and where in them a slot is named that differs from run to run."""
        words, start, positions = self._words[len(Header) + 1 :], 0, []
        for launch in self.plan.launches:
            first = start + len(Step)
            start = first + 2 * len(launch.call.words)
            positions += [at for at in range(first, start, 2) if words[at] != _NOWHERE[0]]
        return words, positions

    @property
    def header_address(self) -> int:
        """Where the words that the runtime executes begin, for as long as this object lives."""
        return self._address

    @property
    def table_bytes(self) -> int:
        own = sum(owner.data.nbytes for owner in self.owners if isinstance(owner, Table))
        return own + sum(maker.table_bytes for _, maker in self.derived)

    def run(self, *arguments: float) -> None:
        self.run_on(arguments)

    def run_on(self, arguments: tuple[float, ...]) -> None:
        threads = pool.overrides.get(get_ident(), pool.threads) if pool.overrides else pool.threads
        size = self.temporaries_size + threads * self.scratch_size
        is_borrowed = 0 < size <= SPARE_WORKSPACE_BYTES
        workspace = _borrow_workspace() if is_borrowed else allocate(size) if size else _NO_WORKSPACE
        if stopwatch.report is not None:
            self._run_timed(stopwatch.report, pool.address, threads, workspace[1], arguments)
        elif failure := self._run(self._address, pool.address, threads, workspace[1], arguments):
            raise self.error(*struct.unpack("qq", failure))
        if is_borrowed:
            spare_workspaces.append(workspace)

    def label(self, position: int) -> tuple[str, str]:
        """What a launch is for, and on which shapes, if that is known."""
        return "", ""

    def error(self, position: int, detail: int) -> Exception:
        name, error = self.outlines[position]
        return error(detail) if error else RuntimeError(f"{name} failed.")

    def _run_timed(self, report: Callable[..., None], *arguments: Any) -> None:
        """Run each launch as a program of its own."""
        header, start, programs = self._words[: len(Header)], len(Header) + 1, []
        for _ in self.outlines:
            stop = start + len(Step) + 2 * self._words[start + Step.WORDS]
            programs.append(header + array.array("q", [1]) + self._words[start:stop])
            start = stop
        times = [time.perf_counter()]
        for position, words in enumerate(programs):
            if failure := self._run(words.buffer_info()[0], *arguments):
                raise self.error(position, struct.unpack("qq", failure)[1])
            times.append(time.perf_counter())
        for position, (name, _) in enumerate(self.outlines):
            report(name, self.label(position), *times[position : position + 2])
