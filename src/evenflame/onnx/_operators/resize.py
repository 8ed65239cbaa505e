"""Resize, one axis at a time: each output is a weighted sum of a few inputs, by tables made while planning."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame._core.dtypes import at_least_float32
from evenflame.nn import functional as F
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._operators.shapes import along, dims_of

_FLOAT64_SLACK = 1e-14
_ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    size: int
    resized: int
    scale: float
    region: tuple[float, float]

    def sources(self, mode: str) -> np.ndarray:
        """Where in the input each output lies."""
        at, exact, (start, end) = np.arange(self.resized, dtype=np.float64), self.size * self.scale, self.region
        centred, last = (at + 0.5) / self.scale - 0.5, self.size - 1
        across = at / (self.resized - 1) if self.resized > 1 else at + 0.5
        formulas = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + self.size / 2 * (1 - self.resized / exact),
            "pytorch_half_pixel": centred if self.resized > 1 else at,
            "tf_half_pixel_for_nn": (at + 0.5) / self.scale,
            "asymmetric": at / self.scale,
            "align_corners": at * last / max(self.resized - 1, 1),
            "tf_crop_and_resize": (start + (end - start) * across) * last,
        }
        return choice("coordinate_transformation_mode", mode, formulas)

    def exact_sources(self, mode: str) -> np.ndarray:
        """The same, without the rounding errors that would move a whole or half position to the wrong pixel."""
        sources = replace(self, scale=_intended(self.scale)).sources(mode)
        halves = np.round(sources * 2) / 2
        return np.where(np.abs(sources - halves) <= _FLOAT64_SLACK * max(self.size, self.resized), halves, sources)


def _intended(scale: float) -> float:
    """The simple fraction that a float32 stands for, such as 1/3 or 4/5. A file cannot hold it exactly."""
    if np.float32(scale).item() != scale:
        return scale  # It is a ratio of sizes.
    fractions = (float(Fraction(scale).limit_denominator(limit)) for limit in (10, 100, 1000, 10_000))
    return next((fraction for fraction in fractions if np.float32(fraction).item() == scale), scale)


def _filter(distances: np.ndarray, cubic: float | None) -> np.ndarray:
    d = np.abs(distances)
    if cubic is None:
        return np.where(d < 1, 1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _interpolated(x: Tensor, dim: int, sources: np.ndarray, cubic: float | None, shrink: float, exclude: int) -> Tensor:
    size, reach = x.shape[dim], math.ceil((1 if cubic is None else 2) / shrink)
    places = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    weights = _filter((places - sources) * shrink, cubic)
    if exclude:
        weights = np.where((places >= 0) & (places < size), weights, 0)
    totals = functools.reduce(np.add, weights)
    weights = weights / np.where(totals == 0, 1, totals)
    terms = (
        x.index_select(dim, _indices(tap, size)) * along(ef.tensor(weight).to(x.dtype), dim, x.ndim)
        for tap, weight in zip(places, weights, strict=True)
    )
    return functools.reduce(ef.add, terms)


def _indices(places: np.ndarray, size: int) -> Tensor:
    return ef.tensor(places).long().clamp(0, size - 1)


def _targets(
    sizes: Sequence[int], scales: Known | None, wanted: Known | None, policy: str
) -> tuple[Sequence[int], Sequence[float]]:
    if wanted is None or not wanted.numbers:
        if scales is None or not all(0 < scale < math.inf for scale in scales.numbers):
            raise ValueError("it needs sizes, or positive scales.")
        products = (np.float32(size) * np.float32(scale) for size, scale in zip(sizes, scales.numbers, strict=True))
        return [int(product) for product in products], scales.numbers
    ratios = [new / size if size else 1 for new, size in zip(wanted.numbers, sizes, strict=True)]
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
    targets = _targets([x.shape[dim] for dim in dims], scales, sizes, keep_aspect_ratio_policy)
    cubic, outside = choice("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a}), []
    if mode != "nearest":
        x = x.to(at_least_float32(dtype) if dtype.is_floating_point else ef.float64)
    # Inner axes first: their gathers are the slow ones, and an image is smallest before it grows.
    for at, (dim, resized, scale) in reversed(list(enumerate(zip(dims, *targets, strict=True)))):
        axis = _Axis(x.shape[dim], resized, scale, (region[at], region[at + len(dims)]))
        if scale == 1 and axis.region == (0, 1):
            continue
        locate = axis.exact_sources if mode == "nearest" else axis.sources
        sources = locate(coordinate_transformation_mode) if resized else np.zeros(0)
        if crops:
            outside.append(along(ef.tensor((sources < 0) | (sources > axis.size - 1)), dim, x.ndim))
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
