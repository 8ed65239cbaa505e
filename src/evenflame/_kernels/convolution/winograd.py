"""3x3 convolutions by Winograd's method (see `winograd_rules`).

Squares are anchored at output (0, 0), and their pixels lie a dilation apart. A task takes a band of squares and
a chunk of output channels, and keeps the points of both in its thread's scratch.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    as_value,
    kernel,
    local_array,
    loop,
    minimum,
    scratch,
    select,
    spans,
    split_index,
    subroutine,
    sym_min,
    target,
    tasks,
    when,
)
from evenflame._kernels.convolution.layout import Tiling, channels_last, destination, groups_last
from evenflame._kernels.convolution.window import Window
from evenflame._kernels.convolution.winograd_filters import Filters, skewed, transformed_filters
from evenflame._kernels.convolution.winograd_rules import POINTS, patch_points, square_outputs
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.macrokernel import multiply_streamed_panel
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.microkernel import TileShape, ordered_blocks, sum_levels

_FEWEST_CHANNELS = 32  # With fewer, the transforms cost about what they save.
_MOST_DILATION = 8  # With more, skipping the taps in the padding usually saves more.
_BAND_TILES = 9


def with_best_method(window: Window, weight_shape: Sequence[int]) -> Window:
    """The choice changes the rounding, so it looks at nothing else. It holds for the transposed convolution too."""
    suits = (
        tuple(weight_shape[2:]) == (3, 3)
        and min(weight_shape[:2]) >= _FEWEST_CHANNELS
        and window.stride == (1, 1)
        and max(window.dilation) <= _MOST_DILATION
        and window.groups == 1
    )
    return window._replace(square=2 if suits else 0)


class _Axis(NamedTuple):
    squares: Any
    dilation: Any
    padding: Any
    size: Any
    stride: Any
    out_size: Any

    def start(self, square: Value) -> Value:
        """A square's first output position. Its second lies `dilation` further on."""
        return square + split_index(square, self.dilation)[0] * self.dilation

    def patch(self, start: Value) -> list[tuple[Value, Value]]:
        """The offset of each source position that a square reads, and whether that exists."""
        positions = [start - self.padding + step * self.dilation for step in range(4)]
        return [(position * self.stride, (position >= 0) & (position < self.size)) for position in positions]

    def square(self, start: Value) -> list[tuple[Value, Value]]:
        """Each output position of a square, and whether that exists."""
        return [(position, position < self.out_size) for position in (start, start + self.dilation)]


class _Grid(NamedTuple):
    """The squares of all images, in row-major order."""

    down: _Axis
    across: _Axis
    image_stride: Any
    squares: Any
    bands: Any

    def locate(self, square: Value) -> tuple[Value, Value, Value]:
        """A square's image, top and left."""
        line, column = split_index(square, self.across.squares)
        image, row = split_index(line, self.down.squares)
        return image, self.down.start(row), self.across.start(column)


class _Workspace(NamedTuple):
    """Offsets in scratch, which starts with a pixel of zeros.

    `patches` is [point, square, channel], and `sums` is [point, panel, square, column].
    """

    patches: Any
    patch_point_stride: Any
    patch_stride: Any
    sums: Any
    sum_point_stride: Any


def _patch_addresses(x: Pointer, grid: _Grid, square: Value, zeros: Pointer) -> Pointer:
    image, top, left = grid.locate(square)
    addresses, pixels = local_array(I64, POINTS), itertools.product(grid.down.patch(top), grid.across.patch(left))
    for pixel, ((down, has_row), (across, has_column)) in enumerate(pixels):
        inside = x + (image * grid.image_stride + down + across)
        addresses[pixel] = select(has_row & has_column, inside.address, zeros.address)
    return addresses


@subroutine
def _transform_patch(
    addresses: Pointer, channels: Value, out: Pointer, point_stride: Value, *, element: Scalar
) -> None:
    pixels = [Pointer.at(addresses[pixel], element) for pixel in range(POINTS)]
    for span in spans(channels, lanes=target().lanes(element)):
        for point, value in enumerate(patch_points([pixel[span] for pixel in pixels])):
            (out + point * point_stride)[span] = value


def _multiply_panel(left: Matrix, rows: Value, panel: Pointer, length: Value, sums: Pointer, shape: TileShape) -> None:
    """Sum `rows` lines of `left` against a panel, into dense lines at `sums`. What follows them may be overwritten."""
    for block in ordered_blocks(length, sums, rows * shape.columns):
        lines, size = panel + block.start * shape.columns, (rows, block.stop - block.start)
        out = Matrix(sums, shape.columns, 1)
        multiply_streamed_panel(left.at(0, block.start), lines, out, size, block.opens_group, shape=shape)


class _Band:
    """A task's squares, ordered so that those which need any one point are neighbours.

    The last row of points serves only a square's lower outputs, and the last column only its right ones. Squares at
    the image's edges may lack those outputs, and with a dilation many do. The order is: those that lack only their
    right outputs, whole ones, those that lack only their lower outputs, and those that lack both.
    """

    def __init__(self, most_squares: int) -> None:
        self.squares, self._kinds = (local_array(I64, most_squares) for _ in range(2))
        self._starts = local_array(I64, 4)

    def list_squares(self, grid: _Grid, first: Value, count: Value) -> None:
        for position in loop(count):
            _, top, left = grid.locate(first + position)
            has_lower, has_right = grid.down.square(top)[1][1], grid.across.square(left)[1][1]
            self._kinds[position] = select(has_lower, has_right.to(I64), 3 - has_right.to(I64))
        listed = Variable(0)
        for kind in loop(4):
            self._starts[kind] = listed.value
            for position in loop(count):
                with when(self._kinds[position] == kind):
                    self.squares[listed.value] = first + position
                    listed.value += 1

    def rows_needing(self, point: Value, count: Value) -> tuple[Value, Value]:
        """The first position in `squares`, and the one after the last."""
        is_last_row, is_last_column = (place == 3 for place in split_index(point, 4))
        stop = select(is_last_row, self._starts[2], select(is_last_column, self._starts[3], count))
        return select(is_last_column, self._starts[1], 0), stop


def _square_places(out: Destination, grid: _Grid, square: Value) -> list[tuple[Destination, Value]]:
    image, top, left = grid.locate(square)
    pixels = itertools.product(grid.down.square(top), grid.across.square(left))
    return [
        (out.at((image * grid.down.out_size + row) * grid.across.out_size + column), has_row & has_column)
        for (row, has_row), (column, has_column) in pixels
    ]


@kernel
def _winograd(
    x: Pointer, filters: Filters, out: Destination, grid: _Grid, space: _Workspace, chunks: Value, *, shape: TileShape
) -> None:
    zeros, patches, sums = scratch(x.element), *(scratch(shape.element) + at for at in (space.patches, space.sums))
    for span in spans(filters.channels, lanes=shape.lanes):
        zeros[span] = 0
    transformed_band, listed = Variable(-1), _Band(_BAND_TILES * shape.rows)
    for task in tasks():
        band, chunk = split_index(task, chunks)
        first, stop = (split_index(grid.squares * edge, grid.bands)[0] for edge in (band, band + 1))
        height, width = stop - first, minimum(filters.chunk_width, filters.columns - chunk * filters.chunk_width)
        with when(band != transformed_band.value):
            transformed_band.value = band
            listed.list_squares(grid, first, height)
            for row in loop(height):
                addresses = _patch_addresses(x, grid, listed.squares[row], zeros)
                points = patches + row * space.patch_stride
                _transform_patch(addresses, filters.channels, points, space.patch_point_stride, element=x.element)
        for point in loop(POINTS):
            top, bottom = listed.rows_needing(point, height)
            left = Matrix(patches + point * space.patch_point_stride, space.patch_stride, 1).at(top)
            for column in loop(0, width, shape.columns):
                totals = sums + (point * space.sum_point_stride + column * height + top * shape.columns)
                _multiply_panel(
                    left, bottom - top, filters.panel(chunk, point, column), filters.channels, totals, shape
                )
        for row in loop(height):
            places = _square_places(out.at(0, 0, chunk * filters.chunk_width), grid, listed.squares[row])
            for span in spans(width, lanes=shape.lanes):
                panel, lane = split_index(as_value(span.start), shape.columns)
                totals = sums + ((panel * height + row) * shape.columns + lane)
                values = square_outputs([totals[Span(n * space.sum_point_stride, shape.lanes)] for n in range(POINTS)])
                for (place, exists), value in zip(places, values, strict=True):
                    with when(exists):
                        place.store(span, value)


def _grid(source: Buffer, out: Buffer, window: Window, band_height: int) -> _Grid:
    axes = []
    for axis, (dilation, padding) in enumerate(zip(window.dilation, window.padding, strict=True)):
        whole, rest = divmod(out.shape[2 + axis], 2 * dilation)
        sizes = source.shape[1 + axis], source.strides[1 + axis], out.shape[2 + axis]
        axes.append(_Axis(whole * dilation + sym_min(rest, dilation), dilation, padding, *sizes))
    squares = out.shape[0] * axes[0].squares * axes[1].squares
    return _Grid(axes[0], axes[1], source.strides[0], squares, -(-squares // band_height))


def winograd(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue, *, flipped: bool
) -> None:
    """`weight` is [out, in, 3, 3], with its taps in reverse order if `flipped`."""
    shape = Tiling.choose(plan, x.element, 1, out.shape[1], POINTS).shape
    source, filters = channels_last(plan, x), transformed_filters(plan, weight, shape, flipped=flipped)
    grid, chunks = (
        _grid(source, out, window, _BAND_TILES * shape.rows),
        -(-filters.columns // filters.chunk_width),
    )
    height, pixel = -(-grid.squares // grid.bands), skewed(filters.channels, shape)
    patch_point_stride, sum_point_stride = (skewed(height * width, shape) for width in (pixel, filters.chunk_width))
    space = _Workspace(pixel, patch_point_stride, pixel, pixel + POINTS * patch_point_stride, sum_point_stride)
    size = space.sums + POINTS * sum_point_stride + sum_levels(filters.channels) * height * shape.columns
    with destination(plan, out, epilogue, lambda buffer: groups_last(buffer, 1, 1)) as place:
        plan.launch(
            _winograd(source, filters, place, grid, space, chunks, shape=shape),
            tasks=grid.bands * chunks,
            cost=height * filters.channels * filters.chunk_width,
            scratch=size * shape.element.size,
        )
