"""What a tile of pixels reads: in place, or through a panel that many filters share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    I64,
    Pointer,
    Span,
    Value,
    Variable,
    branches,
    local_array,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    shuffle,
    split_index,
    target,
    vector,
    when,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.convolution.pixel_tiles import Field
from evenflame._kernels.macrokernel import multiply_terms
from evenflame._kernels.microkernel import BLOCK, Block, Tile, TileShape


class Source(NamedTuple):
    data: Any
    image_stride: Any
    channel_stride: Any
    channels: Any
    """In one group."""
    length: Any


def _lane_mask(bits: Value, position: int, lanes: int, step: int = 1) -> Value:
    """Which elements a vector of a tile reads, when its lanes lie `step` apart."""
    lane_bits = vector([0 if at % step else 1 << at // step for at in range(lanes * step)], I32)
    return (lane_bits & (bits >> position * lanes).to(I32)) != 0


class Reader(NamedTuple):
    """What one tile of pixels reads, for one block of terms."""

    x: Source
    shifts: Pointer
    tile: Pointer
    block: Block
    shape: TileShape
    step: int

    def taps(self) -> Iterator[_Tap]:
        """Loop over those that meet more than padding."""
        x, (start, stop, _) = self.x, self.block
        for tap in loop(split_index(start, x.channels)[0], split_index(stop - 1, x.channels)[0] + 1):
            bits, first = self.tile[Field.masks(self.shape) + tap], tap * x.channels
            with when(bits != 0):
                plane = x.data + (self.shifts[self.tile[Field.SHIFTS] + tap] - first * x.channel_stride)
                yield _Tap(
                    plane,
                    bits,
                    maximum(first, start),
                    minimum(first + x.channels, stop),
                    select(first + x.channels == x.length, (self.shape.columns + self.shape.lanes) * self.step, 0),
                )

    def terms(self, tap: _Tap) -> Iterator[tuple[Value, list[Value], list[Value] | None]]:
        """Loop over a tap's terms, with their vectors, and the masks of the lanes that are not padding if any is."""
        lanes, step, vectors = self.shape.lanes, self.step, range(self.shape.vectors)
        starts = [tap.plane + self.tile[Field.source(n)] for n in vectors]
        for is_whole in branches(tap.bits == (1 << self.shape.columns) - 1) if step == 1 else [False]:
            reads = [Span(0, lanes * step, None if is_whole else _lane_mask(tap.bits, n, lanes, step)) for n in vectors]
            masks = None if is_whole else [_lane_mask(tap.bits, n, lanes) for n in vectors]
            for term in loop(tap.first, tap.stop):
                lines = [start + term * self.x.channel_stride for start in starts]
                wide = [line[span] for line, span in zip(lines, reads, strict=True)]
                for line in lines[:: max(LINE_BYTES // target().vector_bytes, 1)]:
                    (line + tap.ahead).prefetch(cache_level=2)
                yield term, [shuffle(x, x, range(0, lanes * step, step)) for x in wide], masks


class _Tap(NamedTuple):
    plane: Pointer
    """Where term 0 would be."""
    bits: Value
    first: Value
    stop: Value
    ahead: Value
    """How far on to prefetch. Only the last tap reads what no other has."""


class Panel:
    """A copy of what a reader reads, as [term, pixel], with zeros for the padding."""

    def __init__(self, reader: Reader) -> None:
        shape = reader.shape
        self._shape, self._data = shape, scratch(shape.element) + -reader.block.start * shape.columns
        self._edges, self._count = local_array(I64, 2 * BLOCK + 1), Variable(0)
        self._edges[0] = -1
        self.has_padding = Variable(False)
        for tap in reader.taps():
            self.has_padding.value |= tap.bits != reader.tile[Field.PRESENT]
            with when(self._edges[self._count.value] != tap.first):
                self._edges[self._count.value + 1] = tap.first
                self._count.value += 2
            self._edges[self._count.value] = tap.stop
            for term, vectors, _ in reader.terms(tap):
                for n, values in enumerate(vectors):
                    self._data[Span(term * shape.columns + n * shape.lanes, shape.lanes)] = values

    def multiply(self, tile: Tile, filters: Pointer, row_offsets: Sequence[Value]) -> None:
        for run in loop(0, self._count.value, 2):
            first, stop = self._edges[run + 1], self._edges[run + 2]
            multiply_terms(
                tile, filters + first, row_offsets, self._data + first * self._shape.columns, stop - first, lambda: None
            )


def multiply_in_place(reader: Reader, tile: Tile, lines: Sequence[Pointer]) -> None:
    for tap in reader.taps():
        for term, vectors, masks in reader.terms(tap):
            before = [[chain.value for chain in chains] for chains in tile.chains]
            tile.multiply_add([line + term for line in lines], vectors)
            for chains, values in zip(tile.chains, before, strict=True) if masks else ():
                for chain, value, mask in zip(chains, values, masks or (), strict=True):
                    chain.value = select(mask, chain.value, value)
