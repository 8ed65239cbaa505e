"""Which source positions each output position reads, one axis at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Window(NamedTuple):
    """How a weight slides over its input. The output's shape implies the padding after each axis."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    square: int = 0
    """The side of Winograd's squares, or 0 for a plain sum. It changes the rounding, so every shard must agree."""

    def reach(self, taps: Sequence[int]) -> list[int]:
        """How far each axis is from its first tap to its last, counting both."""
        return [(count - 1) * dilation + 1 for count, dilation in zip(taps, self.dilation, strict=True)]

    def covered(self, out_sizes: Sequence[int], taps: Sequence[int]) -> list[int]:
        """The source position after the last that these outputs read."""
        axes = zip(out_sizes, self.stride, self.reach(taps), self.padding, strict=True)
        return [(size - 1) * stride + reach - padding for size, stride, reach, padding in axes]

    def sweeps(self, taps: Sequence[int], out_sizes: Sequence[int]) -> list[list[Sweep]]:
        """One for each axis."""
        return [
            [Sweep(range(size), stride, dict(enumerate(shifts)))]
            for shifts, stride, size in zip(self._shifts(taps), self.stride, out_sizes, strict=True)
        ]

    def transposed_sweeps(self, taps: Sequence[int], out_sizes: Sequence[int]) -> list[list[Sweep]]:
        """Several for each axis: outputs that lie a stride apart receive from the same taps."""
        axes = []
        for shifts, stride, size in zip(self._shifts(taps), self.stride, out_sizes, strict=True):
            axes.append([Sweep(range(phase, size, stride), 1, {}) for phase in range(min(stride, size))])
            for tap, (distance, phase) in enumerate(divmod(shift, stride) for shift in shifts):
                if phase < size:
                    axes[-1][phase].shifts[tap] = -distance
        return axes

    def _shifts(self, taps: Sequence[int]) -> list[range]:
        axes = zip(taps, self.padding, self.dilation, strict=True)
        return [range(-padding, count * dilation - padding, dilation) for count, padding, dilation in axes]


class Sweep(NamedTuple):
    """For each tap, the n-th of `outputs` reads source position `n * step + shifts[tap]`."""

    outputs: range
    step: int
    shifts: dict[int, int]

    @property
    def tap_distance(self) -> int:
        """How far the source moves from one tap to the next, or 0 with fewer than two."""
        shifts = list(self.shifts.values())
        return shifts[1] - shifts[0] if len(shifts) > 1 else 0

    def inside(self, tap: int, size: int) -> range:
        """The n for which `tap` lies inside a source of `size`."""
        first, stop = (-((self.shifts[tap] - edge) // self.step) for edge in (0, size))
        return range(len(self.outputs))[max(first, 0) : max(stop, 0)]

    def shifted(self, distance: int) -> Sweep:
        return self._replace(shifts={tap: shift + distance for tap, shift in self.shifts.items()})

    def clipped(self, size: int) -> list[Sweep]:
        """Split into sweeps that each keep only the taps inside a source of `size`."""
        inside = {tap: self.inside(tap, size) for tap in self.shifts}
        edges = {0, len(self.outputs)}.union(*((span.start, span.stop) for span in inside.values() if span))
        pieces = []
        for first, stop in itertools.pairwise(sorted(edges)):
            shifts = {tap: shift + first * self.step for tap, shift in self.shifts.items() if first in inside[tap]}
            pieces.append(Sweep(self.outputs[first:stop], self.step, shifts))
        return pieces


def overhang(sweeps: Sequence[Sweep], size: int) -> tuple[int, int]:
    """How far the taps reach before and after a source of `size`."""
    firsts = [shift for sweep in sweeps for shift in sweep.shifts.values()]
    lasts = [(len(sweep.outputs) - 1) * sweep.step + shift for sweep in sweeps for shift in sweep.shifts.values()]
    return -min([0, *firsts]), max([size - 1, *lasts]) + 1 - size
