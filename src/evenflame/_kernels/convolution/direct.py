"""Any convolution, as an implicit GEMM. Rows are output positions, and terms are taps and input channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import Buffer, Plan
from evenflame._kernels.convolution.implicit_gemm import Left, implicit_gemm
from evenflame._kernels.convolution.layout import Tiling, destination, groups_last, left_operand, right_operand
from evenflame._kernels.convolution.parts import MOST_TAPS_SKIPPED, Part, Runs, grid, symbolic_grid
from evenflame._kernels.convolution.window import Sweep, overhang
from evenflame._kernels.epilogue import Epilogue
from evenflame._kernels.iteration import Dim
from evenflame._kernels.progressions import length_of

_MOST_SCATTERED_CHANNELS = 4


def direct(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue) -> None:
    """`weight` is [*tap, in, group, out]."""
    *taps, in_channels, groups, out_channels = weight.shape
    tiling, skips = (
        Tiling.choose(plan, x.element, groups, out_channels, math.prod(taps)),
        math.prod(taps) <= MOST_TAPS_SKIPPED,
    )
    margins = [(0, 0) if skips else overhang(sweeps, size) for sweeps, size in zip(axes, x.shape[2:], strict=True)]
    dense_channels = in_channels > _MOST_SCATTERED_CHANNELS
    source, strides = left_operand(plan, groups_last(x, 1, groups), margins, tiling, dense_channels=dense_channels)
    pieces = [
        [piece for sweep in sweeps for piece in sweep.shifted(before).clipped(size)]
        for sweeps, (before, _), size in zip(axes, margins, source.shape[1:-1], strict=True)
    ]
    parts = [_part(source, sweeps, taps, out.shape[2:]) for sweeps in itertools.product(*pieces)]
    # With one channel the runs go along the last axis instead.
    term_stride = source.strides[-1] if in_channels > 1 else axes[-1][0].tap_distance * source.strides[-2]
    panels = right_operand(plan, tiling.columns_last(weight), tiling.shape.columns, is_constant=True)
    with destination(plan, out, epilogue, lambda buffer: tiling.columns_last(groups_last(buffer, 1, groups))) as place:
        implicit_gemm(plan, Left(source, *strides, term_stride), parts, panels, place, tiling)


def _part(source: Buffer, sweeps: Sequence[Sweep], taps: Sequence[int], out_shape: Sequence[int]) -> Part:
    """The outputs that one sweep of each axis makes together, in every image."""
    (images, *_, channels), (image_stride, *strides, _) = source.shape, source.strides
    dims, first_row = [Dim(images, (image_stride, math.prod(out_shape)))], 0
    for sweep, stride, row_stride in zip(sweeps, strides, contiguous_strides(out_shape), strict=True):
        dims.append(Dim(length_of(sweep.outputs), (sweep.step * stride, sweep.outputs.step * row_stride)))
        first_row += sweep.outputs.start * row_stride
    shifts = [sweep.shifts if channels else {} for sweep in sweeps]
    terms = grid(map(list, shifts), contiguous_strides(taps)) * channels
    offsets = symbolic_grid([own.values() for own in shifts], strides)
    return Part((0, first_row), dims, Runs(terms, offsets, channels))
