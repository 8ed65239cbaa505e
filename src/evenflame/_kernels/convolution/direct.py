"""Plain and transposed convolutions. Rows are output positions, and terms are taps and input channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import Buffer, Plan
from evenflame._kernels.convolution.layout import (
    Tiling,
    destination,
    fill_panels,
    groups_last,
    left_operand,
    moved,
    panels_shape,
)
from evenflame._kernels.convolution.parts import Part, Runs, grid
from evenflame._kernels.convolution.sparse_product import Left, sparse_product
from evenflame._kernels.convolution.window import Sweep, Window
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.iteration import Dim

_MOST_TAPS_SKIPPED = 256  # Beyond this the padding is multiplied: the table of what to skip grows as the square.
_MOST_SCATTERED_CHANNELS = 4


def convolve(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue = NO_EPILOGUE
) -> None:
    """Plan the convolution of `x` [image, channel, *position] with `weight` [out, in / groups, *tap]."""
    axes = [window.sweeps(axis, *sizes) for axis, sizes in enumerate(zip(weight.shape[2:], out.shape[2:], strict=True))]
    _sweep(plan, x, moved(groups_last(weight, 0, window.groups), 0, -3), out, axes, epilogue)


def convolve_transposed(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue = NO_EPILOGUE
) -> None:
    """Plan the input gradient of `convolve`, where `x` stands for the gradient of its output."""
    sizes = zip(weight.shape[2:], out.shape[2:], strict=True)
    axes = [window.transposed_sweeps(axis, taps, size) for axis, (taps, size) in enumerate(sizes)]
    by_input = moved(groups_last(weight, 0, window.groups), -1, -2)
    _sweep(plan, x, moved(by_input, 0, -1), out, axes, epilogue)


def _sweep(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue) -> None:
    """`weight` is [*tap, in, group, out]."""
    if not out.numel:
        return
    *taps, in_channels, groups, out_channels = weight.shape
    tiling = Tiling.choose(plan, out.element, groups, out_channels)
    margins = [(0, 0)] * len(axes)
    if math.prod(taps) > _MOST_TAPS_SKIPPED:
        margins = [_overhang(sweeps, size) for sweeps, size in zip(axes, x.shape[2:], strict=True)]
    dense_channels = in_channels > _MOST_SCATTERED_CHANNELS
    source = left_operand(plan, groups_last(x, 1, groups), margins, tiling, dense_channels=dense_channels)
    pieces = [
        [piece for sweep in sweeps for piece in sweep.shifted(before).clipped(size)]
        for sweeps, (before, _), size in zip(axes, margins, source.shape[1:], strict=False)
    ]
    parts = [_part(source, sweeps, taps, out.shape[2:]) for sweeps in itertools.product(*pieces)]

    def arranged(buffer: Buffer) -> Buffer:
        return tiling.columns_last(groups_last(buffer.expand(out.shape), 1, groups))

    right = tiling.columns_last(weight)
    panels = plan.derived(right, "panels", tiling.shape.element, panels_shape(right, tiling.shape.columns), fill_panels)
    # With one channel the runs go along the last axis instead.
    term_stride = source.strides[-1] if in_channels > 1 else _tap_distance(axes[-1][0]) * source.strides[-3]
    left = Left(source, 0 if tiling.lanewise else source.strides[-2], term_stride)
    operands = tuple(arranged(x) if isinstance(x, Buffer) else x for x in epilogue.operands)
    with destination(plan, arranged(out), replace(epilogue, operands=operands)) as place:
        sparse_product(plan, left, parts, panels, place, right.shape[-1], shape=tiling.shape, lanewise=tiling.lanewise)


def _overhang(sweeps: Sequence[Sweep], size: int) -> tuple[int, int]:
    before, after = zip(*(sweep.overhang(size) for sweep in sweeps), strict=True)
    return max(before), max(after)


def _tap_distance(sweep: Sweep) -> int:
    first, second, *_ = *sweep.shifts.values(), 0, 0
    return second - first


def _part(source: Buffer, sweeps: Sequence[Sweep], taps: Sequence[int], out_shape: Sequence[int]) -> Part:
    """The outputs that one sweep of each axis makes together, in every image."""
    (images, *_, channels), (image_stride, *strides, _, _) = source.shape, source.strides
    dims, first_row = [Dim(images, (image_stride, math.prod(out_shape)))], 0
    for sweep, stride, row_stride in zip(sweeps, strides, contiguous_strides(out_shape), strict=True):
        dims.append(Dim(len(sweep.outputs), (sweep.step * stride, sweep.outputs.step * row_stride)))
        first_row += sweep.outputs.start * row_stride
    kept = sweeps if channels else [sweep._replace(shifts={}) for sweep in sweeps]
    terms = grid((list(sweep.shifts) for sweep in kept), contiguous_strides(taps)) * channels
    offsets = grid((list(sweep.shifts.values()) for sweep in kept), strides)
    return Part((0, first_row), dims, Runs(terms, offsets, channels))
