"""The cost model: rough cycle counts, to choose between kernels that give the same bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan, round_up
from evenflame._kernels.convolution.layout import Tiling
from evenflame._kernels.convolution.parts import MOST_TAPS_SKIPPED
from evenflame._kernels.convolution.pixel_tiles import PixelTiles
from evenflame._kernels.convolution.planar import MOST_ROWS_IN_PLACE
from evenflame._kernels.convolution.window import Sweep
from evenflame._kernels.iteration import merged_dims
from evenflame._kernels.progressions import length_of

_WIDEST_STEP = 4
_MOST_LANE_MASKS = 1 << 26
_TRANSPOSING = 1.2  # Cycles for each element. The others are for each vector.
_GATHERING = 3
_CYCLES_PER_FMA = 0.55
_TAP_OVERHEAD = 4
_STORING = 4
_SCATTERING_A_LANE = 2
# Strided pixels are always loaded under a mask, which only AVX-512 does for nothing.
_WIDE_VECTOR = 16
_MASKING_NARROW_VECTORS = 2.5


def _taps_inside(axes: Sequence[Sequence[Sweep]], sizes: Sequence[int]) -> list[int]:
    """For each axis, how many pairs of an output and a tap do not lie in the padding."""
    return [
        sum(length_of(sweep.inside(tap, size)) for sweep in sweeps for tap in sweep.shifts)
        for sweeps, size in zip(axes, sizes, strict=True)
    ]


def direct_cycles(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: Sequence[Sequence[Sweep]]) -> float:
    *taps, channels, groups, rows = weight.shape
    tiling = Tiling.choose(plan, x.element, groups, rows, math.prod(taps))
    problems, columns = (rows, groups) if tiling.lanewise else (groups, rows)
    vectors = x.shape[0] * problems * round_up(columns, tiling.shape.columns) / tiling.shape.lanes
    per_term = 2 if tiling.lanewise else 1 if tiling.shape.vectors == 1 else _CYCLES_PER_FMA
    cycles = vectors * (
        per_term * channels * math.prod(_taps_inside(axes, x.shape[2:])) + _STORING * math.prod(out.shape[2:])
    )
    if tiling.lanewise:
        return cycles + 2 * _TRANSPOSING * (x.numel * round_up(groups, tiling.shape.columns) / groups + out.numel)
    return cycles + _TRANSPOSING * (x.numel * (x.strides[1] != 1 and channels > 4) + out.numel * (out.strides[1] != 1))


def _taps_met(part: Sequence[Sweep], tiles: PixelTiles) -> float:
    """How many taps a tile multiplies. It can skip the padding only of the axes that it does not span."""
    taps, spanned = 1.0, 1
    for sweep, size in reversed(list(zip(part, tiles.sizes, strict=True))):
        inside = _taps_inside([[sweep]], [size])[0] / length_of(sweep.outputs)
        taps *= min(len(sweep.shifts), inside * (1 + tiles.shape.columns / spanned / length_of(sweep.outputs)))
        spanned *= length_of(sweep.outputs)
    return taps


def planar_cycles(x: Buffer, weight: Buffer, outputs: Sequence[Buffer], tiles: PixelTiles) -> float:
    """Infinite if that kernel cannot do the work."""
    (*taps, channels, groups, rows), shape = weight.shape, tiles.shape
    pixels = merged_dims(outputs, range(2, x.ndim))
    if (
        len(pixels) != 1
        or not channels
        or math.prod(taps) > MOST_TAPS_SKIPPED
        or tiles.step > _WIDEST_STEP
        or pixels[0].size * math.prod(taps) > _MOST_LANE_MASKS
    ):
        return math.inf
    is_scattered = [stride * tiles.out_step > 1 for stride in pixels[0].strides]
    loads = (1 + tiles.step) * (_MASKING_NARROW_VECTORS if tiles.step > 1 and shape.lanes < _WIDE_VECTOR else 1)
    loads_in_flight = 2 if rows > MOST_ROWS_IN_PLACE else 3
    gather_cycles = _GATHERING * loads / loads_in_flight
    fma_cycles = _CYCLES_PER_FMA * rows
    per_tap = _TAP_OVERHEAD + channels * (gather_cycles + fma_cycles)
    per_vector = rows * (_STORING + _SCATTERING_A_LANE * shape.lanes * sum(is_scattered))
    cycles = sum(tiles.count(part) * (per_vector + per_tap * _taps_met(part, tiles)) for part in tiles.parts)
    return x.shape[0] * groups * shape.vectors * cycles + _TRANSPOSING * x.numel * (x.strides[-1] != 1)
