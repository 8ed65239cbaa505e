"""Which source positions each output position reads, one axis at a time."""

from __future__ import annotations

import itertools
from typing import NamedTuple


class Window(NamedTuple):
    """How a weight slides over its input. The output's shape implies the padding after each axis."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def sweeps(self, axis: int, taps: int, out_size: int) -> list[Sweep]:
        shifts = {tap: tap * self.dilation[axis] - self.padding[axis] for tap in range(taps)}
        return [Sweep(range(out_size), self.stride[axis], shifts)]

    def transposed_sweeps(self, axis: int, taps: int, out_size: int) -> list[Sweep]:
        """Outputs that lie a stride apart receive from the same taps."""
        stride = self.stride[axis]
        sweeps = [Sweep(range(phase, out_size, stride), 1, {}) for phase in range(min(stride, out_size))]
        for tap in range(taps):
            distance, phase = divmod(tap * self.dilation[axis] - self.padding[axis], stride)
            if phase < out_size:
                sweeps[phase].shifts[tap] = -distance
        return sweeps


class Sweep(NamedTuple):
    """For each tap, the n-th of `outputs` reads source position `n * step + shifts[tap]`."""

    outputs: range
    step: int
    shifts: dict[int, int]

    def inside(self, tap: int, size: int) -> range:
        """The n for which `tap` lies inside a source of `size`."""
        first, stop = (-((self.shifts[tap] - edge) // self.step) for edge in (0, size))
        return range(len(self.outputs))[max(first, 0) : max(stop, 0)]

    def overhang(self, size: int) -> tuple[int, int]:
        """How far the taps reach before and after a source of `size`."""
        last = (len(self.outputs) - 1) * self.step + max(self.shifts.values(), default=0)
        return max(-min(self.shifts.values(), default=0), 0), max(last + 1 - size, 0)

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
