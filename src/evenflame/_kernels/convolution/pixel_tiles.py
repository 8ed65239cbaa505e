"""Cut an output plane into tiles of vectors, and list what each reads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import Buffer, Plan, round_up
from evenflame._kernels.convolution.parts import grid
from evenflame._kernels.convolution.window import Sweep
from evenflame._kernels.microkernel import TileShape
from evenflame._kernels.progressions import length_of


class Field:
    """Where each number is in a tile's row of the table. A mask has a bit for each lane of each vector."""

    SHIFTS = 0
    """Where in `Tiles.shifts` the offsets of its taps start."""
    PRESENT = 1
    """The mask of the lanes that have an output."""

    @staticmethod
    def source(vector: Any) -> Any:
        return 2 + 3 * vector

    @staticmethod
    def pixel(vector: Any) -> Any:
        return 3 + 3 * vector

    @staticmethod
    def count(vector: Any) -> Any:
        return 4 + 3 * vector

    @staticmethod
    def masks(shape: TileShape) -> int:
        """For each tap, the lanes that it finds inside the source."""
        return 2 + 3 * shape.vectors


class Tiles(NamedTuple):
    """A kernel argument."""

    table: Any
    stride: Any
    total: Any
    shifts: Any


class PixelTiles:
    """A vector runs along the last axis, and on into the next line where both the source and the output do."""

    def __init__(self, shape: TileShape, axes: Sequence[Sequence[Sweep]], x: Buffer) -> None:
        self.shape, self.parts, self.sizes = shape, list(itertools.product(*axes)), x.shape[2:]
        self.step, self.out_step = axes[-1][0].step, axes[-1][0].outputs.step
        self.strides = x.strides[2:] if x.strides[-1] == 1 else contiguous_strides(self.sizes)
        self.out_strides = contiguous_strides([sum(length_of(sweep.outputs) for sweep in sweeps) for sweeps in axes])

    def count(self, part: Sequence[Sweep]) -> int:
        line, positions = self._line(part), math.prod(length_of(sweep.outputs) for sweep in part)
        return -(-(positions // line * round_up(line, self.shape.lanes)) // self.shape.columns)

    def tables(self, plan: Plan, taps: Sequence[int]) -> Tiles:
        table = np.concatenate([self._table(number, part, taps) for number, part in enumerate(self.parts)])
        shifts = [
            grid(
                ([sweep.shifts.get(tap, 0) for tap in range(count)] for sweep, count in zip(part, taps, strict=True)),
                self.strides,
            )
            for part in self.parts
        ]
        return Tiles(plan.table(table), table.shape[1], len(table), plan.table(shifts))

    def _line(self, part: Sequence[Sweep]) -> int:
        """How many outputs lie evenly spaced, in the source too."""
        length = 1
        for sweep, stride, out_stride in reversed(list(zip(part, self.strides, self.out_strides, strict=True))):
            if (sweep.step * stride, sweep.outputs.step * out_stride) != (length * self.step, length * self.out_step):
                break
            length *= length_of(sweep.outputs)
        return length

    def _table(self, number: int, part: Sequence[Sweep], taps: Sequence[int]) -> np.ndarray:
        line, tiles, (_, _, vectors, lanes) = self._line(part), self.count(part), self.shape

        def by_lane(values: np.ndarray) -> np.ndarray:
            """[n, position] as [n, tile, vector, lane], with zeros where a lane has no output."""
            lines = np.pad(values.reshape(len(values), -1, line), [(0, 0), (0, 0), (0, round_up(line, lanes) - line)])
            flat = lines.reshape(len(values), -1)
            return np.pad(flat, [(0, 0), (0, tiles * vectors * lanes - flat.shape[1])]).reshape(
                -1, tiles, vectors, lanes
            )

        sources = grid((np.arange(length_of(sweep.outputs)) * sweep.step for sweep in part), self.strides)
        starts = by_lane(np.stack([sources, grid((sweep.outputs for sweep in part), self.out_strides)]))[..., 0]
        present = by_lane(np.ones((1, len(sources)), bool))
        inside = functools.reduce(np.kron, map(_inside, part, taps, self.sizes))
        by_vector = np.stack([*starts, present[0].sum(-1)], -1).reshape(tiles, -1)
        return np.hstack(
            [np.full((tiles, 1), number * math.prod(taps)), _masks(present), by_vector, _masks(by_lane(inside))]
        )


def _inside(sweep: Sweep, taps: int, size: int) -> np.ndarray:
    """As [tap, output]."""
    inside = np.zeros((taps, length_of(sweep.outputs)), bool)
    for tap in sweep.shifts:
        span = sweep.inside(tap, size)
        inside[tap, span.start : span.stop] = True
    return inside


def _masks(lanes: np.ndarray) -> np.ndarray:
    """[n, tile, vector, lane] as [tile, n] words."""
    packed = np.packbits(lanes.reshape(*lanes.shape[:2], -1), axis=-1, bitorder="little")
    return np.pad(packed, [(0, 0), (0, 0), (0, 8 - packed.shape[-1])]).view("<i8")[..., 0].T
