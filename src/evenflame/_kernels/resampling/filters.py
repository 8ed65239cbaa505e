"""The inputs and weights of each output, worked out with + - * / alone."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.records import record
from evenflame._codegen.symbolic import sym_max, sym_min
from evenflame._kernels.pooling.windows import Ranges

_RADII = {"linear": 1, "cubic": 2, "lanczos": 3}


class Taps(NamedTuple):
    """Output i weighs `counts[i]` inputs from `firsts[i]` on by `weights[:, i]`. The runs never move back."""

    firsts: np.ndarray
    counts: np.ndarray
    weights: np.ndarray

    def transposed(self, size: int) -> Taps:
        """The taps of the gradient, for `size` inputs."""
        firsts, counts, *_ = Ranges(self.firsts, self.counts).transposed(size)
        outputs = np.minimum(firsts + np.arange(max(counts.max(), 1))[:, None], len(self.firsts) - 1)
        taps = np.clip(np.arange(size) - self.firsts[outputs], 0, len(self.weights) - 1)
        return Taps(firsts, counts, self.weights[taps, outputs])


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' kernel, with slope `a` at a distance of 1."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance < 1, near, a * (distance - 1) * (distance - 2) * (distance - 2) * (distance < 2))


def _sinc(x: np.ndarray) -> np.ndarray:
    """`sin(pi x) / (pi x)` for x >= 0, from the Taylor series about the nearest integer."""
    whole = np.floor(x + 0.5)
    angle, series = (x - whole) * math.pi, np.ones_like(x)
    for order in range(22, 0, -2):
        series = 1 - series * angle * angle / (order * (order + 1))
    sign = 1 - 2 * (whole.astype(np.int64) & 1)
    return np.where(whole == 0, series, sign * series * (x - whole) / np.where(whole == 0, 1, x))


def even_step(input_size: int, output_size: int, align_corners: bool) -> float:
    """The step of a filter whose outputs span its inputs."""
    if align_corners:
        return (input_size - 1) / sym_max(output_size - 1, 1) * sym_min(output_size - 1, 1)
    return input_size / output_size


@record
class Filter:
    kind: str
    """"nearest", "nearest-exact", "linear", "cubic" or "lanczos"."""
    input_size: int
    output_size: int
    step: float
    """How many inputs lie between one output and the next."""
    align_corners: bool
    antialias: bool

    def taps(self, precision: str) -> Taps:
        """Coordinates are rounded to the NumPy type `precision`, and so agree with PyTorch's."""
        if self.kind.startswith("nearest"):
            centres = np.arange(self.output_size, dtype="float32") + (0.5 if self.kind == "nearest-exact" else 0)
            firsts = np.minimum((centres * self.step).astype(np.int64), self.input_size - 1)
            return Taps(firsts, np.ones_like(firsts), np.ones((1, self.output_size)))
        outputs: Any = np.arange(self.output_size, dtype=precision)
        centres = (outputs + 0.5) * self.step
        if self.antialias:
            return self._widened(centres.astype(float))
        return self._interpolating((outputs * self.step if self.align_corners else centres - 0.5).astype(float))

    def _weigh(self, distance: np.ndarray) -> np.ndarray:
        if self.kind == "linear":
            return np.where(distance < 1, 1 - distance, 0)
        if self.kind == "cubic":
            return _cubic(distance, -0.5 if self.antialias else -0.75)
        return np.where(distance < 3, _sinc(distance) * _sinc(distance / 3), 0)

    def _interpolating(self, places: np.ndarray) -> Taps:
        """The nearest inputs on each side. The edges stand in for those outside."""
        radius = _RADII[self.kind]
        neighbours = np.floor(places).astype(np.int64) + np.arange(1 - radius, 1 + radius)[:, None]
        inputs, weights = np.clip(neighbours, 0, self.input_size - 1), np.zeros(neighbours.shape)
        for row, weight in zip(inputs - inputs[0], self._weigh(abs(places - neighbours)), strict=True):
            weights[row, np.arange(self.output_size)] += weight
        return Taps(inputs[0], inputs[-1] - inputs[0] + 1, weights)

    def _widened(self, centres: np.ndarray) -> Taps:
        """The filter stretched to cover every input when shrinking, and cut off at the edges."""
        stretch = max(self.step, 1)
        reach = _RADII[self.kind] * stretch
        firsts, stops = (np.clip((centres + end + 0.5).astype(np.int64), 0, self.input_size) for end in (-reach, reach))
        inputs = firsts + np.arange(max((stops - firsts).max(), 1))[:, None]
        weights = self._weigh(abs(inputs + 0.5 - centres) / stretch) * (inputs < stops)
        total = functools.reduce(np.add, weights)
        return Taps(firsts, stops - firsts, weights / np.where(total == 0, 1, total))
