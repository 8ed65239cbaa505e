"""Windows for spectra and filters. Each is worked out in float64 and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Unpack

from evenflame._core import dtypes
from evenflame._core.operators import function, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.elementary.bessel import I0E
from evenflame._ops.factories import Options, finished, new_type
from evenflame._ops.fusion import in_one_pass

Profile = Callable[[Tensor, int], Tensor]
"""From each point's distance to the middle, and the distance between the ends, to its value."""

HANN, BLACKMAN = (0.5, 0.5), (0.42, 0.5, 0.08)


def window(name: str, length: int, periodic: bool, profile: Profile, options: Options) -> Tensor:
    """A periodic window is the symmetric one that is a point longer, without its last point."""
    if length < 0:
        raise RuntimeError(f"{name}: the length must not be negative, but got {length}.")
    type = new_type([length], options)
    if not type.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point dtype, but got {type.dtype}.")
    width = length if periodic and length > 1 else length - 1
    offsets = ops.arange(length, dtype=dtypes.float64, device=type.place.device) - width / 2
    return finished(profile(offsets, width).to(type.dtype), options)


def cosines(weights: Sequence[float]) -> Profile:
    return lambda offsets, width: _sum_of_cosines(offsets, width, *weights) if width >= 1 else ops.ones_like(offsets)


@in_one_pass
def _sum_of_cosines(offsets: Tensor, width: int, constant: float = 0.0, *weights: float) -> Tensor:
    terms = [weight * (offsets * (2 * math.pi * k / width)).cos() for k, weight in enumerate(weights, 1)]
    return sum(terms[1:], terms[0] + (constant + 0.0)) if terms else ops.full_like(offsets, constant + 0.0)


def triangle(offsets: Tensor, width: int) -> Tensor:
    return 1 - 2 * offsets.abs() / max(width, 1)


def kaiser(beta: float) -> Profile:
    def profile(offsets: Tensor, width: int) -> Tensor:
        peak, heights = abs(beta), abs(beta) * (1 - (2 * offsets / max(width, 1)).square()).sqrt()
        return I0E(heights) / I0E(offsets.new_full((), peak)) * (heights - peak).exp()

    return profile


@function
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return one period of a raised cosine, which starts at zero."""
    return window("hann_window", window_length, periodic, cosines(HANN), options)


@function
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    """Return one period of `alpha - beta * cos`."""
    return window("hamming_window", window_length, periodic, cosines((alpha, beta)), options)


@function
def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Blackman's sum of three cosines."""
    return window("blackman_window", window_length, periodic, cosines(BLACKMAN), options)


@function
def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return a triangle that rises from 0 to 1 and falls again."""
    return window("bartlett_window", window_length, periodic, triangle, options)


@function
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    """Return Kaiser's window, which narrows as `beta` grows."""
    return window("kaiser_window", window_length, periodic, kaiser(beta), options)
