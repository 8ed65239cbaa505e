"""Gather chosen nodes into the fewest groups that can each run as one step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def in_phases(
    nodes: Sequence[Item], sources: Callable[[Item], Iterable[Item]], chosen: Container[Item]
) -> list[tuple[bool, list[Item]]]:
    """All the nodes, in runs that are alternately chosen and not, and that can run in this order.

    Each node joins the earliest run that it can. So some path leaves each chosen run and enters the next, and
    joining any two would make a cycle.
    """
    phases: dict[Item, int] = {}
    for node in nodes:
        phase = max((phases[source] for source in sources(node)), default=0)
        phases[node] = phase + (phase % 2 != (node in chosen))
    ordered = sorted(nodes, key=phases.__getitem__)
    return [(phase % 2 == 1, list(run)) for phase, run in itertools.groupby(ordered, phases.__getitem__)]
