"""Describe an implicit GEMM's left operand: boxes of rows, each with the runs of terms that its rows share."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evenflame._codegen.symbolic import is_symbolic
from evenflame._kernels.iteration import Dim
from evenflame._kernels.microkernel import BLOCK

MOST_TAPS_SKIPPED = 512  # With more, the padding is multiplied: the table of what to skip grows as their square.
_MOST_ROW_DIMS = 4


class Runs(NamedTuple):
    """Each run is `length` consecutive terms from one of `terms`, found at one of `offsets` from the row's start."""

    terms: np.ndarray
    offsets: np.ndarray
    length: int | np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.broadcast_to(self.length, self.terms.shape)

    def clipped(self, kept: range, step: int) -> Runs:
        """Only the `kept` terms, counted from the first of them. Neighbours in a run lie `step` apart."""
        first, stop = (np.clip(x, kept.start, kept.stop) for x in (self.terms, self.terms + self.length))
        left = first < stop
        return Runs(first[left] - kept.start, (self.offsets + (first - self.terms) * step)[left], (stop - first)[left])


class Part(NamedTuple):
    """Rows that have the same terms. `origin` and the strides are offsets in the left operand, and row numbers."""

    origin: tuple[int, int]
    dims: Sequence[Dim]
    runs: Runs

    @property
    def rows(self) -> int:
        return math.prod(dim.size for dim in self.dims)

    @property
    def products(self) -> int:
        return self.rows * int(self.runs.lengths.sum())


class Field(IntEnum):
    """The columns of `part_table`. From `LINE` on come the dims, innermost first, as a size and two strides."""

    FIRST_TILE = 0
    TILES = 1
    SHORT_HEIGHT = 2
    TALL_TILES = 3  # How many of the first tiles have one more row.
    OFFSET = 4
    ROW = 5
    OUTER_RANK = 6
    LINE = 7
    OUTER_DIMS = LINE + 3
    END = LINE + 3 * _MOST_ROW_DIMS


def grid(axes: Iterable[ArrayLike], strides: Iterable[int]) -> np.ndarray:
    """The offset of every combination of one index from each axis, in row-major order."""
    # NumPy would read a range one Python number at a time.
    arrays = (np.arange(x.start, x.stop, x.step) if isinstance(x, range) else x for x in axes)
    scaled = (np.asarray(axis, np.int64) * stride for axis, stride in zip(arrays, strides, strict=True))
    return functools.reduce(np.add.outer, scaled).ravel()


def symbolic_grid(axes: Sequence[Iterable[int]], strides: Sequence[int]) -> np.ndarray:
    """As `grid`, for a few numbers that may be symbols. The array then holds objects."""
    offsets = [0]
    for axis, stride in zip(axes, strides, strict=True):
        scaled = [index * stride for index in axis]
        offsets = [outer + inner for outer in offsets for inner in scaled]
    return np.array(offsets, object if any(map(is_symbolic, offsets)) else np.int64)


def part_table(parts: Sequence[Part], tile_rows: int) -> list[tuple[int, ...]]:
    """Share each part's rows evenly among tiles, since a tile of one or two rows waits on its own sums."""
    table = []
    first_tile = 0
    for part in parts:
        tiles = -(-part.rows // tile_rows)
        dims = [dim for dim in reversed(part.dims) if dim.size > 1] or [Dim(1, (0, 0))]
        fields = [first_tile, tiles, *divmod(part.rows, tiles), *part.origin, len(dims) - 1]
        fields += [number for dim in dims for number in (dim.size, *dim.strides)]
        table.append((*fields, *[0] * (Field.END - len(fields))))
        first_tile += tiles
    return table


def run_tables(parts: Sequence[Part], length: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Join runs that continue each other, where terms lie `step` apart, and cut them at the ends of blocks.

    Returns the runs as (offset, first term, stop term), then an empty one, and where each part's blocks start.
    """
    blocks = length // BLOCK + 1
    span = blocks * BLOCK  # Numbering the terms of all parts in one sequence lets NumPy do them together.
    starts = np.concatenate([part.runs.terms + position * span for position, part in enumerate(parts)])
    stops = starts + np.concatenate([part.runs.lengths for part in parts])
    steps = symbolic_grid([[1]], [step])  # In an array, a symbol stays one.
    origins = np.concatenate([part.runs.offsets for part in parts]) - starts % span * steps

    opens = np.ones(len(starts), bool)
    opens[1:] = (starts[1:] != stops[:-1]) | (origins[1:] != origins[:-1])
    starts, origins, stops = starts[opens], origins[opens], stops[np.roll(opens, -1)]

    pieces = (stops - 1) // BLOCK - starts // BLOCK + 1
    block = np.arange(pieces.sum()) + np.repeat(starts // BLOCK - (np.cumsum(pieces) - pieces), pieces)
    first = np.maximum(np.repeat(starts, pieces), block * BLOCK) % span
    stop = np.minimum(np.repeat(stops, pieces), (block + 1) * BLOCK) % span
    runs = np.stack([np.repeat(origins, pieces) + first * steps, first, stop], axis=1)
    return np.concatenate([runs, np.zeros((1, 3), np.int64)]), np.searchsorted(
        block, np.arange(len(parts) * blocks + 1)
    )
