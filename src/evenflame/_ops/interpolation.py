"""Resizing images, one dimension at a time from the last."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import as_index, known_equal, sym_float
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import overridable
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels.resampling import Filter, resample
from evenflame._kernels.resampling.filters import even_step
from evenflame._ops.pooling.average import adaptive_avg_pool
from evenflame._ops.reductions.base import axes_apart_from, check_floating, widened

Sizes = int | Sequence[int] | None
Factors = float | Sequence[float] | None

_UNALIGNED_MODES = ("nearest", "nearest-exact", "area")
_KINDS_AND_RANKS = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}


@record
class Resample(Primitive):
    """Apply a filter along `dim`, or its transpose. Both gather their terms, so neither has writes to order."""

    dim: int
    filter: Filter
    transposed: bool = False
    is_linear = True

    def infer(self, x: TensorType) -> TensorType:
        check_floating("interpolate", x, NotImplementedError)
        size, resized = (self.filter.input_size, self.filter.output_size)[:: -1 if self.transposed else 1]
        if x.shape[self.dim] != size:
            raise RuntimeError(f"interpolate: expected size {size} in dimension {self.dim}, but got {x}.")
        result = x.with_size(self.dim, resized)
        return result.in_order(channels_last_order(x.ndim)) if x.is_channels_last else result

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        taps = self.filter.taps(x.element.computed.name)
        resample(plan, x, out, self.dim, taps.transposed(self.filter.input_size) if self.transposed else taps)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (Resample(self.dim, self.filter, not self.transposed)(grad),)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_apart_from([self.dim], x.ndim, 1)


def _check_mode(mode: str, x: Tensor, align_corners: bool | None, antialias: bool) -> None:
    if mode in _UNALIGNED_MODES and align_corners is not None:
        raise ValueError(f"interpolate: align_corners can be set only for {', '.join(_KINDS_AND_RANKS)}, not {mode!r}.")
    if antialias and (mode not in ("bilinear", "bicubic", "lanczos") or x.ndim != 4):
        raise ValueError("interpolate: antialias needs 4 dimensions and the bilinear, bicubic or lanczos mode.")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: the lanczos mode needs antialias=True, and cannot align corners.")
    ranks = (1, 2, 3) if mode in _UNALIGNED_MODES else _KINDS_AND_RANKS.get(mode, ())[1:]
    if x.ndim - 2 not in ranks:
        raise NotImplementedError(f"interpolate: there is no mode {mode!r} for an input of shape {list(x.shape)}.")


def _for_each_dim(role: str, given: Any, x: Tensor) -> Sequence[Any]:
    listed = isinstance(given, Sequence) or (isinstance(given, Tensor) and given.ndim)
    if listed and len(given) != x.ndim - 2:
        raise ValueError(f"interpolate: input {list(x.shape)} needs {x.ndim - 2} values of {role}, but got {given}.")
    return list(given) if listed else [given] * (x.ndim - 2)


def _sizes_and_factors(x: Tensor, size: Sizes, scale_factor: Factors, recompute: bool | None) -> tuple[Any, Any]:
    """The output's sizes, and the factors that place its samples, if the sizes are not to."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError("interpolate: give either size or scale_factor, and recompute_scale_factor only with that.")
    unset = [None] * (x.ndim - 2)
    if size is not None:
        return [*map(as_index, _for_each_dim("size", size, x))], unset
    factors = [*map(sym_float, _for_each_dim("scale_factor", scale_factor, x))]
    sizes = [math.floor(old * factor) for old, factor in zip(x.shape[2:], factors, strict=True)]
    return sizes, unset if recompute else factors


@overridable
def interpolate(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the first two.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or "lanczos".
    `align_corners` makes the outermost samples coincide, and `antialias` widens the filter when shrinking.

    Args:
        input: `(N, C, *)`, with one to three further dimensions.
        size: the output's size in the dimensions after the first two.
        scale_factor: what those sizes are multiplied by, in place of `size`.

    Example:
        >>> F.interpolate(ef.tensor([[[0.0, 3.0]]]), size=4, mode="linear", align_corners=True)
        tensor([[[0., 1., 2., 3.]]])
    """
    _check_mode(mode, input, align_corners, antialias)
    sizes, factors = _sizes_and_factors(input, size, scale_factor, recompute_scale_factor)
    if any(size <= 0 for size in (*sizes, *input.shape[1:])):
        raise RuntimeError(f"interpolate: sizes must be positive, but got shape {list(input.shape)} and size {sizes}.")
    if mode == "area":
        return adaptive_avg_pool(len(sizes), input, sizes)

    kind = _KINDS_AND_RANKS[mode][0] if mode in _KINDS_AND_RANKS else mode
    x = input.float() if input.dtype is dtypes.uint8 else input if kind.startswith("nearest") else widened(input)
    for dim in reversed(range(2, x.ndim)):
        old, new, factor = x.shape[dim], sizes[dim - 2], factors[dim - 2]
        step = 1 / factor if factor and not align_corners else even_step(old, new, bool(align_corners))
        # With a step of `old / new`, the nearest modes copy an unchanged size, so a dynamic one needs no branch here.
        copies_anyway = kind.startswith("nearest") and not factor and not known_equal(old, new)
        if not copies_anyway and old == new and (step == 1 or antialias or kind == "linear"):
            continue
        x = Resample(dim, Filter(kind, old, new, step, bool(align_corners), bool(antialias)))(x)
        if input.dtype is dtypes.uint8:
            x = (x + 0.5).floor().clamp(0, 255)  # As image libraries do, after each dimension.
    return x.clone() if x is input else x.to(input.dtype)


@overridable
def upsample(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    warnings.warn("upsample is deprecated. Use interpolate.", UserWarning, stacklevel=2)
    return interpolate(input, size, scale_factor, mode, align_corners)


@overridable
def upsample_nearest(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    """An older name for `interpolate`."""
    return upsample(input, size, scale_factor)


@overridable
def upsample_bilinear(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    """An older name for bilinear `interpolate` with aligned corners."""
    return upsample(input, size, scale_factor, "bilinear", align_corners=True)
