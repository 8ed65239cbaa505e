"""Bring a convolution's operands into the layouts that the sparse product reads and writes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from evenflame._codegen.builder import Buffer, Plan, Scalar, round_up
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, merged_dims
from evenflame._kernels.product import TileShape, tile_shape


class Tiling(NamedTuple):
    """Vectors run across a group's output channels, or, if `lanewise`, across the groups."""

    shape: TileShape
    lanewise: bool

    @staticmethod
    def choose(plan: Plan, element: Scalar, groups: int, channels: int) -> Tiling:
        widest = tile_shape(plan.target, element)
        lanewise = 1.25 * channels * round_up(groups, widest.lanes) < groups * round_up(channels, widest.lanes)
        needed = -(-(groups if lanewise else channels) // widest.lanes)

        def cost(vectors: int) -> float:
            """Padded columns are wasted work, and other shapes than the usual load more for each multiplication."""
            return round_up(needed, vectors) * (1 if vectors == widest.vectors else 1.25 if vectors == 1 else 1.1)

        vectors = min(range(1, max(widest.vectors, 3) + 1), key=cost)
        rows = min(8, (plan.target.registers - vectors - 1) // vectors)
        return Tiling(widest._replace(rows=rows, vectors=vectors), lanewise)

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


def padded(plan: Plan, source: Buffer, margins: Sequence[tuple[int, int]]) -> Buffer:
    """A contiguous copy in the computed type, with zeros before and after each dim."""
    shape = [size + sum(margin) for size, margin in zip(source.shape, margins, strict=True)]
    whole = inner = plan.temporary(source.element.computed, shape)
    for dim, (before, after) in enumerate(margins):
        copy(plan, 0.0, inner.narrow(dim, 0, before))
        copy(plan, 0.0, inner.narrow(dim, shape[dim] - after, after))
        inner = inner.narrow(dim, before, source.shape[dim])
    copy(plan, source, inner)
    return whole


def left_operand(
    plan: Plan, source: Buffer, margins: Sequence[tuple[int, int]], tiling: Tiling, *, dense_channels: bool
) -> Buffer:
    """`source`, [image, *position, group, channel], padded and laid out for tiles to read: a copy only if need be."""
    laid_out = tiling.columns_last(source)
    columns = laid_out.shape[-1]
    spare = round_up(columns, tiling.shape.columns) - columns if tiling.lanewise else 0
    all_margins = [(0, 0), *margins, (0, 0), (0, spare)]
    is_scattered = (dense_channels or tiling.lanewise) and laid_out.strides[-1] != 1
    if is_scattered or source.element is not tiling.shape.element or any(map(any, all_margins)):
        return tiling.columns_last(padded(plan, laid_out, all_margins))
    return source


def panels_shape(right: Buffer, width: int) -> tuple[int, ...]:
    *terms, problems, columns = right.shape
    return problems, -(-columns // width), math.prod(terms), width


def fill_panels(plan: Plan, right: Buffer, panels: Buffer) -> None:
    """Copy [*term, problem, column] into [problem, panel, term, column], with zeros after the last column."""
    source = moved(right, -2, 0)
    (problems, *terms, columns), (problem_stride, *term_strides, stride) = source.shape, source.strides
    _, count, _, width = panels.shape
    whole, rest = divmod(columns, width)
    source = source.strided((problems, count, *terms, width), (problem_stride, width * stride, *term_strides, stride))
    out = panels.reshape(*source.shape)
    copy(plan, source.narrow(1, 0, whole), out.narrow(1, 0, whole))
    if rest:
        last = out.narrow(1, whole, 1)
        copy(plan, 0.0, last)
        copy(plan, source.narrow(1, whole, 1).narrow(-1, 0, rest), last.narrow(-1, 0, rest))


def _row_dims(buffer: Buffer) -> list[Dim]:
    return merged_dims([buffer], range(buffer.ndim - 2))


@contextmanager
def destination(plan: Plan, out: Buffer, epilogue: Epilogue) -> Iterator[Destination]:
    """Present [*row, problem, column] as [row, problem, column], through copies where the strides do not allow it."""
    is_direct = len(_row_dims(out)) <= 1 and (out.strides[-1] == 1 or out.shape[-1] == 1)
    written = out if is_direct else plan.temporary(out.element, out.shape)

    def flat(buffer: Buffer) -> Buffer:
        buffer = buffer if len(_row_dims(buffer)) <= 1 else contiguous(plan, buffer)
        (rows,) = _row_dims(buffer) or [Dim(1, (0,))]
        return buffer.strided((rows.size, *buffer.shape[-2:]), (*rows.strides, *buffer.strides[-2:]))

    operands = tuple(flat(x) if isinstance(x, Buffer) else x for x in epilogue.operands)
    yield Destination.of(flat(written), replace(epilogue, operands=operands))
    copy(plan, written, out)
