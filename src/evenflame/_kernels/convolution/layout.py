"""Bring a convolution's operands into the layouts that its kernels read and write."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from evenflame._codegen.builder import Buffer, Fixed, Plan, Scalar, round_up
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, merged_dims
from evenflame._kernels.microkernel import TileShape, tile_shape

Margins = Sequence[tuple[int, int]]
"""How many zeros go before and after each dim."""

_OFF_SHAPE_COST = 1.1
_ONE_LOAD_PER_PRODUCT_COST = 1.25
_TURNING_COST = 0.75  # Of bringing an element into lanes across groups, which all taps share.


class Tiling(NamedTuple):
    """Vectors run across a group's output channels, or, if `lanewise`, across the groups."""

    shape: TileShape
    lanewise: bool

    @staticmethod
    def choose(plan: Plan, element: Scalar, groups: int, channels: int, taps: int) -> Tiling:
        """Waste few lanes on padding, at the price of more loads than the usual tile makes."""
        usual = tile_shape(plan.target, element)
        turning = _TURNING_COST * usual.lanes / taps
        across_groups = (_ONE_LOAD_PER_PRODUCT_COST * channels + turning) * round_up(groups, usual.lanes)
        lanewise = across_groups < groups * round_up(channels, usual.lanes)
        needed = -(-(groups if lanewise else channels) // usual.lanes)
        costs = {3: _OFF_SHAPE_COST, 2: _OFF_SHAPE_COST, 1: _ONE_LOAD_PER_PRODUCT_COST} | {usual.vectors: 1}
        vectors = min(costs, key=lambda count: round_up(needed, count) * costs[count])
        rows = min(8, (plan.target.registers - vectors - 1) // vectors)
        return Tiling(usual._replace(rows=rows, vectors=vectors), lanewise)

    def columns_last(self, grouped: Buffer) -> Buffer:
        """Turn [..., group, channel] into [..., problem, column]."""
        return moved(grouped, -2, -1) if self.lanewise else grouped


def moved(buffer: Buffer, dim: int, position: int) -> Buffer:
    order = list(range(buffer.ndim))
    order.insert(position % buffer.ndim, order.pop(dim))
    return buffer.permute(*order)


def groups_last(buffer: Buffer, dim: int, groups: int) -> Buffer:
    """Move the channels in `dim` to the end, as [..., group, channel]."""
    last = moved(buffer, dim, -1)
    channels, stride = last.shape[-1] // groups, last.strides[-1]
    return last.strided((*last.shape[:-1], groups, channels), (*last.strides[:-1], channels * stride, stride))


def flattened(buffer: Buffer, start: int, stop: int) -> Buffer | None:
    """Join a run of dims into one, if their strides allow it."""
    dim, *others = merged_dims([buffer], range(start, stop)) or [Dim(1, (0,))]
    shape = (*buffer.shape[:start], dim.size, *buffer.shape[stop:])
    return None if others else buffer.strided(shape, (*buffer.strides[:start], *dim.strides, *buffer.strides[stop:]))


def channels_last(plan: Plan, source: Buffer) -> Buffer:
    """[image, channel, *position] as [image, *position, channel] with dense channels: a copy only if need be."""
    last = moved(source, 1, -1)
    return last if last.strides[-1] == 1 else contiguous(plan, last)


def framed(plan: Plan, element: Scalar, shape: Sequence[int], margins: Margins) -> tuple[Buffer, Buffer]:
    """A temporary whose margins are zero, and the part of it inside them, which has `shape`."""
    whole = inner = plan.temporary(element, [size + sum(margin) for size, margin in zip(shape, margins, strict=True)])
    for dim, (before, after) in enumerate(margins):
        copy(plan, 0.0, inner.narrow(dim, 0, before))
        copy(plan, 0.0, inner.narrow(dim, before + shape[dim], after))
        inner = inner.narrow(dim, before, shape[dim])
    return whole, inner


def copy_into_panels(plan: Plan, source: Buffer, panels: Buffer) -> None:
    """Copy [..., column] into [panel, ..., column], with zeros after the last column."""
    width = panels.shape[-1]
    whole, rest = divmod(source.shape[-1], width)
    cut = source.strided(panels.shape, (width * source.strides[-1], *source.strides))
    copy(plan, cut.narrow(0, 0, whole), panels.narrow(0, 0, whole))
    if rest:
        last = panels.narrow(0, whole, 1)
        copy(plan, 0.0, last)
        copy(plan, cut.narrow(0, whole, 1).narrow(-1, 0, rest), last.narrow(-1, 0, rest))


def right_operand(plan: Plan, source: Buffer, width: int, *, is_constant: bool) -> Buffer:
    """Pack [*term, problem, column] as [problem, panel, term, column]."""
    *terms, problems, columns = source.shape
    count = -(-columns // width)

    def fill(plan: Plan, source: Buffer, panels: Buffer) -> None:
        copy_into_panels(plan, moved(source, -2, 0), moved(panels.reshape(problems, count, *terms, width), 1, 0))

    shape = problems, count, math.prod(terms), width
    if is_constant:
        return plan.derived(source, "convolution panels", source.element.computed, shape, fill)
    panels = plan.temporary(source.element.computed, shape)
    fill(plan, source, panels)
    return panels


class LeftOperand(NamedTuple):
    data: Buffer
    """As [image, *position, channel], for the first problem and column."""
    strides: tuple[int, int]
    """Between problems, and between columns."""


def left_operand(plan: Plan, source: Buffer, margins: Margins, tiling: Tiling, *, dense_channels: bool) -> LeftOperand:
    """Lay [image, *position, group, channel] out for tiles to read, and pad it: a copy only if need be."""
    element, width = tiling.shape.element, tiling.shape.columns
    is_usable = source.element is element and not any(map(any, margins))
    if not tiling.lanewise:
        if not is_usable or (dense_channels and source.strides[-1] != 1):
            whole, inner = framed(plan, element, source.shape, [(0, 0), *margins, (0, 0), (0, 0)])
            copy(plan, source, inner)
            source = whole
        return LeftOperand(_first(source, -2), (source.strides[-2], 0))
    *outer, groups = (source := moved(source, -2, -1)).shape
    if is_usable and source.strides[-1] == 1 and groups % width == 0:
        return LeftOperand(_first(source, -1), (0, 1))
    shape = -(-groups // width), *outer, width
    whole, inner = framed(plan, element, shape, [(0, 0), (0, 0), *margins, (0, 0), (0, 0)])
    copy_into_panels(plan, source, inner)
    return LeftOperand(_first(_first(whole, 0), -1), (0, whole.strides[0] // width))


def _first(buffer: Buffer, dim: int) -> Buffer:
    return buffer.permute(*(other for other in range(buffer.ndim) if other != dim % buffer.ndim))


@contextmanager
def destination(
    plan: Plan, out: Buffer, epilogue: Epilogue, arranged: Callable[[Buffer], Buffer]
) -> Iterator[Destination]:
    """`arranged` gives [*row, problem, column]. Present that as [row, problem, column], through copies if need be."""
    out, *operands = map(arranged, epilogue.buffers(out))
    rows = out.ndim - 2
    is_direct = flattened(out, 0, rows) is not None and (out.strides[-1] == 1 or out.shape[-1] == 1)
    written = out if is_direct else plan.temporary(out.element, out.shape)

    def by_row(buffer: Buffer) -> Buffer:
        shape = math.prod(buffer.shape[:rows]), *buffer.shape[rows:]
        return flattened(buffer, 0, rows) or contiguous(plan, buffer).reshape(*shape)

    place = Destination.of(by_row(written), epilogue.with_buffers([by_row(operand) for operand in operands]))
    # Biases and scales are the same for every row. Knowing that saves more address arithmetic than a short sum costs.
    own, *others = place.strides[0]
    yield place._replace(strides=[(own, *(stride or Fixed(0) for stride in others)), *place.strides[1:]])
    copy(plan, written, out)
