"""See what is communicated, and how a DTensor lies."""

from __future__ import annotations

import collections
from typing import Self

from evenflame.distributed._exchange import listeners
from evenflame.distributed.tensor._dtensor import DTensor
from evenflame.distributed.tensor._geometry import Box, box_of, coordinates_along

__all__ = ["CommDebugMode", "visualize_sharding"]


class CommDebugMode:
    """Inside `with CommDebugMode() as mode:`, counts this rank's collectives and the bytes of tensors that it sends."""

    def __init__(self) -> None:
        self._calls: collections.Counter[tuple[str, str]] = collections.Counter()
        self._bytes: collections.Counter[tuple[str, str]] = collections.Counter()

    def _hear(self, name: str, label: str, size: int | None) -> None:
        self._calls[name, label] += size is None
        self._bytes[name, label] += size or 0

    def __enter__(self) -> Self:
        self._calls.clear()
        self._bytes.clear()
        listeners.append(self._hear)
        return self

    def __exit__(self, *exception: object) -> None:
        listeners.remove(self._hear)

    def get_total_counts(self) -> int:
        """Return the number of collectives."""
        return self._calls.total()

    def get_comm_counts(self) -> dict[str, int]:
        """Return the number of each collective, by a name such as "all_reduce"."""
        counts: dict[str, int] = collections.defaultdict(int)
        for (name, _), count in self._calls.items():
            counts[name] += count
        return counts

    def get_total_bytes(self) -> int:
        """Return the bytes that this rank sent."""
        return self._bytes.total()

    def generate_comm_debug_tracing_table(self, noise_level: int = 3) -> str:
        """Return a table of the calls, with the most bytes first. `noise_level` 0 leaves out their shapes."""
        calls, sent = collections.Counter[str](), collections.Counter[str]()
        for key, count in self._calls.items():
            calls[key[noise_level > 0]] += count
            sent[key[noise_level > 0]] += self._bytes[key]
        rows = (f"{calls[call]:>6} {size:>14,}  {call}" for call, size in sent.most_common())
        return "\n".join([f"{'calls':>6} {'bytes sent':>14}  collective", *rows])

    def __repr__(self) -> str:
        return f"CommDebugMode(get_total_counts()={self.get_total_counts()})"


def visualize_sharding(dtensor: DTensor, header: str = "") -> None:
    """On the mesh's first rank, print which ranks hold each block. Rows are dimension 0, and columns the others."""
    if not isinstance(dtensor, DTensor):
        raise TypeError(f"visualize_sharding: expected a DTensor, but got {type(dtensor).__name__}.")
    mesh = dtensor.device_mesh
    if mesh._coordinate is None or any(mesh._coordinate):
        return
    holders: dict[Box, list[str]] = collections.defaultdict(list)
    for coordinate in coordinates_along(mesh, range(mesh.ndim)):
        if all(box := box_of(dtensor.shape, mesh, dtensor.placements, coordinate)):
            holders[box].append(str(mesh._ranks[coordinate]))
    rows, columns = (dict.fromkeys(box[part] for box in holders) for part in (slice(1), slice(1, None)))
    table = [["", *map(_spelled, columns)]]
    table += [[_spelled(row), *(f"cpu:{','.join(holders[row + column])}" for column in columns)] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    print("\n".join(filter(None, (header, *lines))))


def _spelled(box: Box) -> str:
    return ", ".join(f"{run.start}:{run.stop}" for run in box)
