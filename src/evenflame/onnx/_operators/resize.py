"""Resize, one axis at a time: each output is a weighted sum of a few inputs. The weights are worked out in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame._codegen.symbolic import fixed, sym_max
from evenflame._core.dtypes import at_least_float32
from evenflame.nn import functional as F
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._operators.shapes import along, dims_of

_FLOAT64_SLACK = 1e-14
_ROUNDINGS = {
    "round_prefer_floor": lambda at: (at - 0.5).ceil(),
    "round_prefer_ceil": lambda at: (at + 0.5).floor(),
    "floor": ef.floor,
    "ceil": ef.ceil,
}


@dataclass(frozen=True)
class _Axis:
    size: int
    resized: int
    scale: float
    region: tuple[float, float]

    def sources(self, mode: str) -> Tensor:
        """Where in the input each output lies."""
        at, last, (start, end) = ef.arange(self.resized, dtype=ef.float64), self.size - 1, self.region
        if not self.resized:
            return at
        centred, gaps = (at + 0.5) / self.scale - 0.5, sym_max(self.resized - 1, 1)
        formulas: dict[str, Callable[[], Tensor]] = {
            "half_pixel": lambda: centred,
            "half_pixel_symmetric": lambda: centred + self.size / 2 * (1 - self.resized / (self.size * self.scale)),
            "pytorch_half_pixel": lambda: centred if self.resized > 1 else at,
            "tf_half_pixel_for_nn": lambda: (at + 0.5) / self.scale,
            "asymmetric": lambda: at / self.scale,
            "align_corners": lambda: at * last / gaps,
            "tf_crop_and_resize": lambda: (
                (start + (end - start) * (at / gaps if self.resized > 1 else at + 0.5)) * last
            ),
        }
        return choice("coordinate_transformation_mode", mode, formulas)()

    def exact_sources(self, mode: str) -> Tensor:
        """The same, without the rounding errors that would move a whole or half position to the wrong pixel."""
        sources = self.sources(mode)
        halves = (sources * 2).round() / 2
        return halves.where((sources - halves).abs() <= _FLOAT64_SLACK * sym_max(self.size, self.resized), sources)


def _intended(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for, such as 1/3 or 4/5. A file cannot hold it exactly."""
    fractions = (Fraction(scale).limit_denominator(limit) for limit in (10, 100, 1000, 10_000))
    return next((fraction for fraction in fractions if np.float32(float(fraction)).item() == scale), Fraction(scale))


def _filter(distances: Tensor, cubic: float | None) -> Tensor:
    d = distances.abs()
    if cubic is None:
        return ef.where(d < 1, 1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return ef.where(d <= 1, near, ef.where(d < 2, far, 0))


def _interpolated(x: Tensor, dim: int, sources: Tensor, cubic: float | None, shrink: float, exclude: int) -> Tensor:
    size, reach = x.shape[dim], fixed(math.ceil((1 if cubic is None else 2) / shrink))
    places = sources.floor() + ef.arange(1 - reach, reach + 1, dtype=ef.float64)[:, None]
    weights = _filter((places - sources) * shrink, cubic)
    if exclude:
        weights = ef.where((places >= 0) & (places < size), weights, 0)
    totals = functools.reduce(ef.add, weights.unbind())
    weights = (weights / ef.where(totals == 0, 1, totals)).to(x.dtype)
    terms = (
        x.index_select(dim, tap) * along(weight, dim, x.ndim)
        for tap, weight in zip(_indices(places, size).unbind(), weights.unbind(), strict=True)
    )
    return functools.reduce(ef.add, terms)


def _indices(places: Tensor, size: int) -> Tensor:
    return places.long().clamp(0, size - 1)


def _scaled(size: int, scale: float) -> int:
    """The whole part of a product in float32. It is a formula of the size if no rounding can cross a whole number."""
    meant = _intended(scale)
    if Fraction(scale) / meant - 1 > -(2**-25) and meant.numerator < 1 << 12 and size * meant.numerator < 1 << 22:
        return size * meant.numerator // meant.denominator
    return int(np.float32(fixed(size)) * np.float32(scale))


def _targets(
    sizes: Sequence[int], scales: Known | None, wanted: Known | None, policy: str, picks_pixels: bool
) -> tuple[Sequence[int], Sequence[float]]:
    if wanted is None or not wanted.numbers:
        if scales is None or not all(0 < scale < math.inf for scale in scales.numbers):
            raise ValueError("it needs sizes, or positive scales.")
        factors = [float(scale) for scale in scales.numbers]
        resized = [_scaled(size, scale) for size, scale in zip(sizes, factors, strict=True)]
        return resized, [float(_intended(scale)) for scale in factors] if picks_pixels else factors
    ratios = [1 if new == size or not size else new / size for new, size in zip(wanted.numbers, sizes, strict=True)]
    pick = choice("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    if pick is None:
        return wanted.numbers, ratios
    return [math.floor(size * pick(ratios) + 0.5) for size in sizes], [pick(ratios)] * len(sizes)


@translates("Resize")
def resize(
    x: Tensor,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Known | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if opset < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    dims, dtype, crops = dims_of(axes, x.ndim), x.dtype, coordinate_transformation_mode == "tf_crop_and_resize"
    region = roi.numbers if crops and roi is not None and roi.numbers else [0.0] * len(dims) + [1.0] * len(dims)
    targets = _targets([x.shape[dim] for dim in dims], scales, sizes, keep_aspect_ratio_policy, mode == "nearest")
    cubic, outside = choice("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a}), []
    if mode != "nearest":
        x = x.to(at_least_float32(dtype) if dtype.is_floating_point else ef.float64)
    # Inner axes first: their gathers are the slow ones, and an image is smallest before it grows.
    for at, (dim, resized, scale) in reversed(list(enumerate(zip(dims, *targets, strict=True)))):
        axis = _Axis(x.shape[dim], resized, scale, (region[at], region[at + len(dims)]))
        if scale == 1 and axis.region == (0, 1):
            continue
        locate = axis.exact_sources if mode == "nearest" else axis.sources
        sources = locate(coordinate_transformation_mode)
        if crops:
            outside.append(along((sources < 0) | (sources > axis.size - 1), dim, x.ndim))
        if mode == "nearest":
            rounding = nearest_mode if opset >= 11 else "ceil" if scale < 1 else "floor"
            x = x.index_select(dim, _indices(choice("nearest_mode", rounding, _ROUNDINGS)(sources), axis.size))
        else:
            x = _interpolated(x, dim, sources, cubic, min(scale, 1) if antialias else 1, exclude_outside)
    for mask in outside:
        x = x.masked_fill(mask, extrapolation_value)
    if x.dtype is not dtype and not dtype.is_floating_point:
        x = x.round().clamp(ef.iinfo(dtype).min, ef.iinfo(dtype).max)
    return x.to(dtype)


@translates("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    if x.ndim not in ((4,) if mode == "bicubic" else (4, 5)) or not x.is_floating_point():
        raise NotImplementedError(f"the {mode} mode of GridSample is not built for {x._type}.")
    return F.grid_sample(x, grid.to(x.dtype), mode, padding_mode, bool(align_corners))


@translates("Upsample")
def upsample(x: Tensor, scales: Known, *, mode: str = "nearest") -> Tensor:
    return resize(x, scales, opset=10, mode="linear" if mode == "bilinear" else mode)
