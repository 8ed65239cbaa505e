"""Place a plan's temporaries in one block, sharing space between those that are never alive together."""

from __future__ import annotations

from evenflame._codegen.buffers import ALIGNMENT, Region, Temporary, round_up
from evenflame._codegen.plan import Plan


def place_temporaries(plan: Plan) -> tuple[dict[Region, int], int]:
    """Return each temporary's offset and the block's size. Largest first leaves the fewest holes."""
    lifetimes: dict[Temporary, list[int]] = {}
    for step, launch in enumerate(plan.launches):
        for region, _ in launch.call.words:
            if isinstance(region, Temporary):
                lifetimes.setdefault(region, [step, step])[1] = step

    offsets: dict[Region, int] = {}
    occupied: list[list[tuple[int, int]]] = [[] for _ in plan.launches]
    total = 0
    for temporary in sorted(lifetimes, key=lambda region: -region.size):
        born, dies = lifetimes[temporary]
        steps, size, offset = occupied[born : dies + 1], round_up(temporary.size, ALIGNMENT), 0
        for start, stop in sorted({block for blocks in steps for block in blocks}):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        for blocks in steps:
            blocks.append((offset, offset + size))
        offsets[temporary], total = offset, max(total, offset + size)
    return offsets, total
