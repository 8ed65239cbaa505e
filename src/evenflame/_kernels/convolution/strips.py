"""The register tile of a depthwise convolution: a strip of neighbouring outputs, with vectors across channels.

One load of an input serves every output of the strip that reads it, so the pattern of reads along the last
axis is fixed in the code, unless it is so wide that few loads are shared. The other axes are a table.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    as_value,
    branches,
    constant,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    split_index,
    tasks,
    when,
)
from evenflame._kernels.convolution.window import Sweep
from evenflame._kernels.progressions import length_of

STRIP = 8

Reads = tuple[tuple[int, tuple[tuple[int, int], ...]], ...]
"""The source columns of a strip, each with the (output, tap) pairs that use it. Each output meets its taps in order."""


def strip_reads(sweeps: Sequence[Sweep]) -> tuple[int, Reads]:
    """The first strip's first source column, and its reads from there."""
    uses = defaultdict(list)
    for sweep in sweeps:
        for n, output in enumerate(range(sweep.outputs.start, STRIP, sweep.outputs.step)):
            for tap, shift in sweep.shifts.items():
                uses[n * sweep.step + shift].append((output, tap))
    first, backwards = min(uses, default=0), any(sweep.tap_distance < 0 for sweep in sweeps)
    return first, tuple((column - first, tuple(uses[column])) for column in sorted(uses, reverse=backwards))


def line_table(
    axes: Sequence[Sequence[Sweep]], taps: Sequence[int], sizes: Sequence[int], strides: Sequence[int]
) -> np.ndarray:
    """For each output line and each line of taps, where that starts in the source, or -1 in the padding."""
    table = np.zeros((1, 1), np.int64)
    for sweeps, tap_count, size, stride in zip(axes, taps, sizes, strides, strict=True):
        own = np.full((sum(len(sweep.outputs) for sweep in sweeps), tap_count), -1)
        for sweep in sweeps:
            for tap, shift in sweep.shifts.items():
                inside = np.array(sweep.inside(tap, size), np.int64)
                own[sweep.outputs.start + inside * sweep.outputs.step, tap] = (inside * sweep.step + shift) * stride
        outer, inner = table[:, None, :, None], own[None, :, None, :]
        table = np.where((outer < 0) | (inner < 0), -1, outer + inner).reshape(len(table) * len(own), -1)
    return table


@kernel
def _list_lines(table: Pointer, taps: Value, shifts: tuple[Value, ...], size: Value, stride: Value) -> None:
    first, line_distance, tap_distance = shifts
    for line in tasks():
        for tap in loop(taps):
            source = first + line * line_distance + tap * tap_distance
            table[line * taps + tap] = select((source >= 0) & (source < size), source * stride, -1)


def computed_line_table(plan: Plan, sweep: Sweep, size: int, stride: int) -> Buffer:
    """`line_table` for one axis with one sweep, filled on each run, so that one plan serves images of every height."""
    table = plan.temporary(I64, (length_of(sweep.outputs), len(sweep.shifts)))
    shifts = sweep.shifts[0], sweep.step, sweep.tap_distance
    plan.launch(_list_lines(table, len(sweep.shifts), shifts, size, stride), tasks=table.shape[0])
    return table


class Lines(NamedTuple):
    """A kernel argument: how the output's lines, along its last axis, read those of the source."""

    total: Any
    width: Any
    source_width: Any
    table: Any
    tap_lines: Any
    taps: Any
    first_column: Any
    advance: Any
    """How many source columns lie between two strips."""
    tap_distance: Any

    def strips(self, line: Value, first: Value | int, stop: Value, reads: Reads | None) -> Iterator[Strip]:
        """Loop over part of a line, with one body for the strips that reach into the padding and one for the rest."""
        for start in loop(first, stop, STRIP):
            column = self.first_column + split_index(start, STRIP)[0] * self.advance
            for present in [None] if reads is None else self.padding_cases(column, 1 + max(reads)[0]):
                yield Strip(self, reads, line, start, column, present)

    def padding_cases(self, column: Value, reach: int) -> Iterator[Value | None]:
        low, high = maximum(-column, 0), maximum(minimum(self.source_width - column, reach), 0)
        for is_inside in branches((low == 0) & (high == reach)):
            yield None if is_inside else (as_value(-1) << low) & ~(as_value(-1) << high)

    def filters(self, weights: Pointer, first_channel: Value | int) -> Pointer:
        return weights + self.tap_lines * self.taps * first_channel


class Strip(NamedTuple):
    lines: Lines
    reads: Reads | None
    line: Value
    start: Value
    source_column: Value
    present: Value | None
    """A bit for each source column that is not padding, unless none is."""

    def totals(self, source: Pointer, stride: Value | int, channels: Span, filters: Pointer) -> list[Value]:
        """`source` has columns `stride` apart, and `filters` has a vector for each tap."""
        lanes, lines = channels.lanes, self.lines
        chains = [Variable(constant(0, filters.element, lanes)) for _ in range(STRIP)]
        for tap_line in loop(lines.tap_lines):
            offset = lines.table[self.line * lines.tap_lines + tap_line]
            with when(offset >= 0):
                row = source + (offset + self.source_column * stride)
                add = self._add_any_taps if self.reads is None else self._add_pattern
                add(chains, row, stride, channels, filters + tap_line * lines.taps * lanes)
        return [0 + chain.value for chain in chains]

    def _add_pattern(
        self, chains: Sequence[Variable], row: Pointer, stride: Value | int, channels: Span, filters: Pointer
    ) -> None:
        assert self.reads is not None
        used = sorted({tap for _, uses in self.reads for _, tap in uses})
        factors = {tap: filters[Span(tap * channels.lanes, channels.lanes)] for tap in used}
        for column, uses in self.reads:
            with nullcontext() if self.present is None else when((self.present & 1 << column) != 0):
                pixel = (row + column * stride)[channels]
                for output, tap in uses:
                    chains[output].value = fma(pixel, factors[tap], chains[output].value)

    def _add_any_taps(
        self, chains: Sequence[Variable], row: Pointer, stride: Value | int, channels: Span, filters: Pointer
    ) -> None:
        step, width = split_index(self.lines.advance, STRIP)[0], self.lines.source_width
        for tap in loop(self.lines.taps):
            shift, factor = tap * self.lines.tap_distance, filters[Span(tap * channels.lanes, channels.lanes)]
            first, start = self.source_column + shift, row + shift * stride
            for is_inside in branches((first >= 0) & (first + (STRIP - 1) * step < width)):
                for output, chain in enumerate(chains):
                    column = first + output * step
                    with nullcontext() if is_inside else when((column >= 0) & (column < width)):
                        chain.value = fma((start + output * step * stride)[channels], factor, chain.value)
