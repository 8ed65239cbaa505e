"""Windows of `M` points: symmetric ones for filters, or with `sym=False` periodic ones for spectra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

from evenflame._core.tensor import Tensor
from evenflame._ops import windows as _shapes
from evenflame._ops.factories import Options

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]

_NUTTALL = (0.3635819, 0.4891775, 0.1365995, 0.0106411)


def _window(name: str, length: int, sym: bool, profile: _shapes.Profile, options: Options) -> Tensor:
    if length < 0:
        raise ValueError(f"{name}: M must not be negative, but got {length}.")
    return _shapes.window(name, length, not sym, profile, options)


def general_cosine(M: int, *, a: Sequence[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return a sum of harmonics that all peak in the middle, with the weights `a`."""
    if not len(a):
        raise ValueError("general_cosine: expected at least one coefficient.")
    return _window("general_cosine", M, sym, _shapes.cosines(a), options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return one period of `alpha - (1 - alpha) * cos`."""
    return _window("general_hamming", M, sym, _shapes.cosines((alpha, 1 - alpha)), options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return one period of `0.54 - 0.46 * cos`."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return one period of a raised cosine, which starts at zero."""
    return _window("hann", M, sym, _shapes.cosines(_shapes.HANN), options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Blackman's sum of three cosines."""
    return _window("blackman", M, sym, _shapes.cosines(_shapes.BLACKMAN), options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Nuttall's sum of four cosines."""
    return _window("nuttall", M, sym, _shapes.cosines(_NUTTALL), options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return a triangle that rises from 0 to 1 and falls again."""
    return _window("bartlett", M, sym, _shapes.triangle, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return one arch of a cosine, which would reach zero half a step beyond each end."""
    return _window("cosine", M, sym, lambda offsets, width: (offsets * math.pi / (width + 1)).cos(), options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return a bell whose standard deviation is `std` points."""
    if std <= 0:
        raise ValueError(f"gaussian: std must be positive, but got {std}.")
    return _window("gaussian", M, sym, lambda offsets, width: ((offsets / std).square() / -2).exp(), options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Return a peak at `center`, or else in the middle, that falls by a factor of e every `tau` points."""
    if tau <= 0:
        raise ValueError(f"exponential: tau must be positive, but got {tau}.")
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window takes no center. Pass sym=False.")

    def profile(offsets: Tensor, width: int) -> Tensor:
        return ((offsets if center is None else offsets + (width / 2 - center)).abs() / -tau).exp()

    return _window("exponential", M, sym, profile, options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Return Kaiser's window, which narrows as `beta` grows."""
    if beta < 0:
        raise ValueError(f"kaiser: beta must not be negative, but got {beta}.")
    return _window("kaiser", M, sym, _shapes.kaiser(beta), options)
