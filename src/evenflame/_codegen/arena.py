"""Static memory planning: a plan's temporaries share one arena, overlapping where their lifetimes do not."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from evenflame._codegen.buffers import ALIGNMENT, Region, Temporary, round_up
from evenflame._codegen.plan import Plan
from evenflame._codegen.symbolic import is_symbolic, sym_max, typical


def place_temporaries(plan: Plan) -> tuple[dict[Region, int], int]:
    """Return each temporary's offset and the block's size. Largest first leaves the fewest holes."""
    lifetimes: dict[Temporary, list[int]] = {}
    for step, launch in enumerate(plan.launches):
        for region, _ in launch.call.words:
            if isinstance(region, Temporary):
                lifetimes.setdefault(region, [step, step])[1] = step
    if any(is_symbolic(region.size) for region in lifetimes):
        return place_in_bins(lifetimes)

    offsets: dict[Region, int] = {}
    placed = np.empty((4, len(lifetimes)), np.int64)
    total = 0
    for count, temporary in enumerate(sorted(lifetimes, key=lambda region: -region.size)):
        (born, dies), size = lifetimes[temporary], round_up(temporary.size, ALIGNMENT)
        offset = _lowest_gap(placed[:, :count], born, dies, size) if count else 0
        placed[:, count] = born, dies, offset, offset + size
        offsets[temporary], total = offset, max(total, offset + size)
    return offsets, total


def place_in_bins(lifetimes: Mapping[Temporary, Sequence[int]]) -> tuple[dict[Region, int], int]:
    """For symbolic sizes. Temporaries take turns in a bin as large as any of them, so none overlap at any size.

    `lifetimes` gives the first and last step of each.
    """
    bins: list[list[Temporary]] = []
    taken: list[int] = []  # For each bin, a bit for each step.
    for temporary in sorted(lifetimes, key=lambda region: -typical(region.size)):
        born, dies = lifetimes[temporary]
        steps = (2 << dies) - (1 << born)
        free = [at for at, busy in enumerate(taken) if not busy & steps]
        if not free:
            bins.append([])
            taken.append(0)
        chosen = next((at for at in free if bins[at][0].size is temporary.size), free[-1] if free else -1)
        bins[chosen].append(temporary)
        taken[chosen] |= steps
    offsets: dict[Region, int] = {}
    total = 0
    for members in bins:
        offsets |= dict.fromkeys(members, total)
        sizes = {id(region.size): region.size for region in members}.values()
        total += round_up(functools.reduce(sym_max, sizes), ALIGNMENT)
    return offsets, total


def _lowest_gap(placed: np.ndarray, born: int, dies: int, size: int) -> int:
    """`placed` has a column for each block: its first and last step, and its start and stop."""
    births, deaths, starts, stops = placed
    alive = np.flatnonzero((births <= dies) & (deaths >= born))
    alive = alive[np.argsort(starts[alive], kind="stable")]
    free_from = np.maximum.accumulate(np.append(0, stops[alive]))
    fitting = np.flatnonzero(starts[alive] - free_from[:-1] >= size)
    return int(free_from[fitting[0] if len(fitting) else -1])
