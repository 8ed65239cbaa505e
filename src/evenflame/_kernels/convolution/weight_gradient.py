"""A convolution's weight gradient. Rows are input channels and taps, and terms are images and output positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.convolution.depthwise_gradient import depthwise_gradient, fits_scratch
from evenflame._kernels.convolution.implicit_gemm import Left, implicit_gemm
from evenflame._kernels.convolution.layout import Tiling, destination, groups_last, left_operand, right_operand
from evenflame._kernels.convolution.parts import MOST_TAPS_SKIPPED, Part, Runs, grid
from evenflame._kernels.convolution.pointwise import gradient_as_matrices
from evenflame._kernels.convolution.window import Sweep, Window, overhang
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.epilogue import NO_EPILOGUE
from evenflame._kernels.gemm import matmul
from evenflame._kernels.iteration import Dim

# With fewer channels one tap cannot fill a tile. Taps then share tiles, and so must multiply the padding.
_FEWEST_CHANNELS_SKIPPED = 8
_USES_WORTH_TURNING = 128


def weight_gradient(
    plan: Plan, x: Buffer, grad: Buffer, outs: Sequence[Buffer], window: Window, terms: Sequence[range] | None = None
) -> None:
    """Plan the gradient of `convolve`'s weight, from its input and the gradient of its output.

    With `terms`, each of `outs` is the sum of one run of them, as if those were all: a rank's part of a longer sum.
    """
    out = outs[0]
    if not (x.numel and grad.numel):
        for out in outs:
            copy(plan, 0.0, out)
        return
    out_channels, in_channels, *taps = out.shape
    axes = window.sweeps(taps, grad.shape[2:])
    if terms is None and (in_channels, out_channels) == (1, window.groups) and fits_scratch(x, axes):
        depthwise_gradient(plan, x, grad, out, axes)
        return
    if terms is None and (matrices := gradient_as_matrices(x, grad, out, axes)):
        matmul(plan, *matrices)
        return
    tiling = Tiling.choose(plan, x.element, window.groups, out_channels // window.groups, math.prod(taps))
    skips = in_channels >= _FEWEST_CHANNELS_SKIPPED and math.prod(taps) <= MOST_TAPS_SKIPPED
    margins = [(0, 0) if skips else overhang(sweeps, size) for sweeps, size in zip(axes, x.shape[2:], strict=True)]
    if _is_better_channels_first(x, tiling, out_channels // window.groups * math.prod(taps)):
        x = contiguous(plan, x, tiling.shape.element)
    source, strides = left_operand(plan, groups_last(x, 1, window.groups), margins, tiling, dense_channels=False)
    sweeps = [sweep.shifted(before) for (sweep,), (before, _) in zip(axes, margins, strict=True)]
    boxes = itertools.product(*([range(n, n + 1) for n in range(size)] if skips else [range(size)] for size in taps))
    parts = [_part(source, sweeps, box, window.dilation) for box in boxes]

    def columns_last(buffer: Buffer, dim: int = 0) -> Buffer:
        return tiling.columns_last(groups_last(buffer, dim, window.groups))

    left = Left(source, *strides, window.stride[-1] * source.strides[-2])
    panels = right_operand(plan, columns_last(grad, 1), tiling.shape.columns, is_constant=False)
    runs: Sequence[range | None] = terms or [None]
    for out, run in zip(outs, runs, strict=True):
        own = parts if run is None else [x._replace(runs=x.runs.clipped(run, left.term_stride)) for x in parts]
        own_panels = panels if run is None else panels.narrow(2, run.start, len(run))
        with destination(plan, out, NO_EPILOGUE, columns_last) as place:
            implicit_gemm(plan, left, own, own_panels, place, tiling)


def _is_better_channels_first(x: Buffer, tiling: Tiling, uses: int) -> bool:
    """Whether to turn `x`, each of whose elements is used so many times.

    A tile reads a few channels of many pixels. With channels last that is a cache line for every term, and a narrow
    tile has too little arithmetic to wait for it.
    """
    shape = tiling.shape
    is_narrow = not tiling.lanewise and shape.columns * shape.element.size <= 2 * LINE_BYTES
    has_long_pixels = x.strides[1] == 1 and x.shape[1] * shape.element.size > 2 * LINE_BYTES
    return is_narrow and has_long_pixels and uses >= _USES_WORTH_TURNING


def _part(source: Buffer, sweeps: Sequence[Sweep], box: Sequence[range], dilation: Sequence[int]) -> Part:
    """Every channel of a box of taps, which all lie inside `source` at the same output positions."""
    (images, *sizes, channels), (image_stride, *strides, channel_stride) = source.shape, source.strides
    tap_counts = [len(sweep.shifts) for sweep in sweeps]
    dims, offset, row = [Dim(channels, (channel_stride, math.prod(tap_counts)))], 0, 0
    inside, steps = [range(images)], [image_stride]
    for axis, (sweep, taps, row_stride) in enumerate(zip(sweeps, box, contiguous_strides(tap_counts), strict=True)):
        dims.append(Dim(len(taps), (dilation[axis] * strides[axis], row_stride)))
        offset += sweep.shifts[taps.start] * strides[axis]
        row += taps.start * row_stride
        inside.append(sweep.inside(taps.start, sizes[axis]))
        steps.append(sweep.step * strides[axis])
    *lines, line = inside
    starts = [*lines, line[:1]]
    terms = grid(starts, contiguous_strides([images, *(len(sweep.outputs) for sweep in sweeps)]))
    return Part((offset, row), dims, Runs(terms, grid(starts, steps), len(line)))
