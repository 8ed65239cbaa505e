"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from evenflame._core.tensor import Tensor

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    """The objective at some distance along a line."""

    length: float
    loss: float
    slope: float
    grad: Tensor


def strong_wolfe(probe: Callable[[float], Trial], start: Trial, length: float, resolution: float, budget: int) -> Trial:
    """Search from `length` with at most `budget` probes, until candidates are closer than `resolution`."""
    best, far = start, None  # Once `far` is known, an acceptable length lies between the two.
    for _ in range(budget):
        trial, previous = probe(length), best
        decreases = trial.loss <= start.loss + _SUFFICIENT_DECREASE * length * start.slope
        if not decreases or (best is not start and trial.loss >= best.loss):
            far = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            best = trial
            if trial.slope * (1 if far is None else far.length - previous.length) >= 0:
                far = previous
        if far is None:
            length = _cubic_minimum(previous, best, length + (length - previous.length) / 100, 10 * length)
            continue
        low, high = sorted((best.length, far.length))
        if high - low < resolution:
            break
        length = _cubic_minimum(best, far, low + (high - low) / 10, high - (high - low) / 10)
    return best


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two trials is least, or the middle if it has no minimum."""
    width = b.length - a.length
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
    if 0 <= (discriminant := bend * bend - a.slope * b.slope) < math.inf:
        root = math.copysign(math.sqrt(discriminant), width)
        if denominator := b.slope - a.slope + 2 * root:
            return min(max(b.length - width * (b.slope + root - bend) / denominator, low), high)
    return (low + high) / 2
