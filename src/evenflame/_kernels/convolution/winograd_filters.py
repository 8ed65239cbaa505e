"""Turn 3x3 filters into Winograd's points, laid out in the order in which the kernel reads them."""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import Buffer, Plan, Pointer, Span, Value, kernel, loop, minimum, split_index, tasks
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.convolution.winograd_rules import POINTS, filter_points
from evenflame._kernels.copy import contiguous
from evenflame._kernels.microkernel import TileShape
from evenflame._kernels.transpose import load_columns

_CHUNK_COLUMNS = 64
_CHANNELS_PER_TASK = 64


class Filters(NamedTuple):
    """A kernel argument: points as [chunk of columns, point, panel, input channel, column]."""

    data: Any
    channels: Any
    columns: Any
    chunk_width: Any
    point_stride: Any

    def panel(self, chunk: Value, point: Value | int, column: Value) -> Pointer:
        start: Pointer = self.data + ((chunk * POINTS + point) * self.point_stride + column * self.channels)
        return start


def skewed(size: int, shape: TileShape) -> int:
    """Round up to an odd number of cache lines, so that arrays this far apart fall in different sets."""
    line = LINE_BYTES // shape.element.size
    return (-(-size // line) // 2 * 2 + 1) * line


@kernel
def _winograd_filters(
    weight: Pointer, strides: tuple[Value, Value], out: Filters, blocks: Value, *, shape: TileShape, flipped: bool
) -> None:
    lanes = min(shape.lanes, 8)  # As many pointers as fit in registers.
    tail = min(lanes, 4)
    for task in tasks():
        position, block = split_index(task, blocks)
        left, top = position * shape.columns, block * _CHANNELS_PER_TASK
        chunk, column = split_index(left, out.chunk_width)
        for channel in loop(top, minimum(top + _CHANNELS_PER_TASK, out.channels)):
            for first in loop(0, shape.columns, lanes):
                # Past the last column, lanes repeat it.
                columns = [minimum(left + first + lane, out.columns - 1) for lane in range(lanes)]
                rows = [weight + (own * strides[0] + channel * strides[1]) for own in columns]
                taps = [*load_columns(rows, 8), load_columns([row + (9 - tail) for row in rows], tail)[-1]]
                for point, value in enumerate(filter_points(taps[::-1] if flipped else taps)):
                    out.panel(chunk, point, column)[Span(channel * shape.columns + first, lanes)] = value


def transformed_filters(plan: Plan, weight: Buffer, shape: TileShape, *, flipped: bool) -> Filters:
    columns, channels = weight.shape[:2]
    panels, blocks = -(-columns // shape.columns), -(-channels // _CHANNELS_PER_TASK)
    chunk_width = min(panels, max(_CHUNK_COLUMNS // shape.columns, 1)) * shape.columns
    layout = Filters(None, channels, columns, chunk_width, skewed(chunk_width * channels, shape))

    def fill(plan: Plan, weight: Buffer, out: Buffer) -> None:
        weight = weight if weight.strides[2:] == (3, 1) else contiguous(plan, weight)
        filters = layout._replace(data=out)
        call = _winograd_filters(weight, weight.strides[:2], filters, blocks, shape=shape, flipped=flipped)
        plan.launch(call, tasks=panels * blocks, cost=40 * shape.vectors * min(channels, _CHANNELS_PER_TASK))

    size = -(-columns // chunk_width), POINTS, layout.point_stride
    return layout._replace(data=plan.derived(weight, ("winograd", flipped), shape.element, size, fill))
