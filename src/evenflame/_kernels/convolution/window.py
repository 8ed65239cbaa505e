"""Which source positions each output position reads, one axis at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from evenflame._kernels.progressions import length_of, progression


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
            [Sweep(progression(0, size), stride, dict(enumerate(shifts)))]
            for shifts, stride, size in zip(self._shifts(taps), self.stride, out_sizes, strict=True)
        ]

    def transposed_sweeps(self, taps: Sequence[int], out_sizes: Sequence[int]) -> list[list[Sweep]]:
        """Several for each axis: outputs that lie a stride apart receive from the same taps."""
        axes = []
        for shifts, stride, size in zip(self._shifts(taps), self.stride, out_sizes, strict=True):
            outputs = [progression(phase, -((phase - size) // stride), stride) for phase in range(min(stride, size))]
            axes.append([Sweep(own, 1, {}) for own in outputs])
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
        first = min(max(first, 0), count := length_of(self.outputs))
        return progression(first, max(min(stop, count) - first, 0))

    def shifted(self, distance: int) -> Sweep:
        return self._replace(shifts={tap: shift + distance for tap, shift in self.shifts.items()})

    def clipped(self, size: int) -> list[Sweep]:
        """Split into sweeps that each keep only the taps inside a source of `size`."""
        inside = {tap: self.inside(tap, size) for tap in self.shifts}
        edges = [edge for span in inside.values() if length_of(span) for edge in (span.start, span.stop)]
        outputs, pieces = self.outputs, []
        for first, stop in itertools.pairwise(sorted([0, *edges, length_of(outputs)])):
            if first < stop:
                taps = (tap for tap, span in inside.items() if span.start <= first < span.stop)
                shifts = {tap: self.shifts[tap] + first * self.step for tap in taps}
                own = progression(outputs.start + first * outputs.step, stop - first, outputs.step)
                pieces.append(Sweep(own, self.step, shifts))
        return pieces


def overhang(sweeps: Sequence[Sweep], size: int) -> tuple[int, int]:
    """How far the taps reach before and after a source of `size`."""
    firsts = [shift for sweep in sweeps for shift in sweep.shifts.values()]
    lasts = [(length_of(sweep.outputs) - 1) * sweep.step + shift for sweep in sweeps for shift in sweep.shifts.values()]
    return -min([0, *firsts]), max([size - 1, *lasts]) + 1 - size
