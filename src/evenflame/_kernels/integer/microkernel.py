"""The int8 microkernel, an implicit GEMM: a few rows by one panel of weights at a time, in registers.

A row is an output pixel. Its terms lie in runs of whole words, each at a fixed distance from the row's start.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    I64,
    U8,
    Pointer,
    Span,
    Value,
    Variable,
    branches,
    cases,
    kernel,
    local_array,
    loop,
    minimum,
    scratch,
    select,
    spans,
    split_index,
    subroutine,
    target,
    tasks,
    when,
)
from evenflame._codegen.dot_products import add_dots
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.integer.operands import as_factor
from evenflame._kernels.iteration import Odometer

TILE_ROWS = 6


class Rows(NamedTuple):
    """Where each row starts. They come in lines, within which they are evenly spaced."""

    data: Any
    count: Any
    lines: Odometer
    width: Any
    step: Any
    group_stride: Any


class Runs(NamedTuple):
    offsets: Any
    count: Any
    words: Any


class Panels(NamedTuple):
    data: Any
    size: Any
    count: Any
    per_group: Any
    group_columns: Any


@subroutine
def _multiply_tile(
    x: Pointer,
    starts: Pointer,
    rows: Value,
    runs: Runs,
    panel: Pointer,
    minus_zero: Value,
    upcoming: tuple[Pointer, Value],
    sums: Pointer,
    *,
    vectors: int,
    has_small_weights: bool,
) -> None:
    """Each word also fetches a line of `upcoming`, which is a place and the bytes to move on by."""
    lanes = target().lanes(I32)
    columns = [Span(vector * lanes, lanes) for vector in range(vectors)]
    for pairs in cases((minimum(rows, TILE_ROWS) + 1) >> 1, range(1, TILE_ROWS // 2 + 1)):
        sources = [x + starts[minimum(rows - 1, row)] for row in range(2 * pairs)]
        # The sum of (x - zero) * w is that of x * w, less zero times that of w.
        corrections = [panel[span] * minus_zero for span in columns]
        totals = [[Variable(correction) for correction in corrections] for _ in sources]
        weights, ahead = Variable((panel + vectors * lanes).address), Variable(upcoming[0].address)
        for run in loop(runs.count):
            first = runs.offsets[run]
            for at in loop(first, first + runs.words * (I32.size // x.element.size), I32.size // x.element.size):
                line = Pointer.at(weights.value, I32)
                loaded = [line[span] for span in columns]
                Pointer.at(ahead.value, U8).prefetch(cache_level=2)
                for source, row_totals in zip(sources, totals, strict=True):
                    word = (source + at).cast(I32)[0]
                    for total, weight in zip(row_totals, loaded, strict=True):
                        total.value = add_dots(total.value, word, weight, has_small_weights)
                weights.value += vectors * lanes * I32.size
                ahead.value += upcoming[1]
        for row, row_totals in enumerate(totals):
            for span, total in zip(columns, row_totals, strict=True):
                sums[span + row * vectors * lanes] = total.value


def _list_starts(rows: Rows, first: Value, count: Value, starts: Pointer) -> None:
    for line in loop(split_index(first, rows.width)[0], split_index(first + count - 1, rows.width)[0] + 1):
        (origin,), opening = rows.lines.offsets(line, 1), line * rows.width
        for row in loop(opening - minimum(opening - first, 0), minimum(opening + rows.width, first + count)):
            starts[row - first] = origin + (row - opening) * rows.step


def _finish_tile(place: Destination, sums: Pointer, size: Sequence[Value], column: Value, vectors: int) -> None:
    (rows, columns), lanes = size, target().lanes(I32)
    place = place.at(0, column)
    for is_whole in branches(columns >= vectors * lanes):
        for row in loop(rows):
            out, totals = place.at(row), sums + row * (vectors * lanes)
            whole = (Span(vector * lanes, lanes) for vector in range(vectors))
            for span in whole if is_whole else spans(columns, lanes=lanes):
                out.store(span, totals[span])


@kernel
def integer_tiles(
    rows: Rows,
    zero: Pointer,
    runs: Runs,
    panels: Panels,
    out: Destination,
    band: Value,
    *,
    vectors: int,
    has_small_weights: bool,
) -> None:
    """A task is a band of rows by one panel. Its scratch holds the starts of the band's rows."""
    width = vectors * target().lanes(I32)
    sums, starts, listed = local_array(I32, TILE_ROWS * width), scratch(I64), Variable(-1)
    minus_zero = -as_factor(zero[0], rows.data.element).to(I32)
    for task in tasks():
        number, index = split_index(task, panels.count)
        first = number * band
        count = minimum(band, rows.count - first)
        with when(number != listed.value):
            _list_starts(rows, first, count, starts)
            listed.value = number
        group, part = split_index(index, panels.per_group)
        x, panel = rows.data + group * rows.group_stride, panels.data + index * panels.size
        # The tiles share the fetching of the next panel between them.
        pace = minimum(split_index(band.like(width * I32.size * TILE_ROWS) + count - 1, count)[0], 64)
        following = select(index + 1 < panels.count, index + 1, 0)
        ahead = Variable((panels.data + following * panels.size).address)
        for top in loop(0, count, TILE_ROWS):
            upcoming = Pointer.at(ahead.value, U8), pace
            _multiply_tile(
                x,
                starts + top,
                count - top,
                runs,
                panel,
                minus_zero,
                upcoming,
                sums,
                vectors=vectors,
                has_small_weights=has_small_weights,
            )
            ahead.value += pace * runs.count * runs.words
            size = minimum(count - top, TILE_ROWS), panels.group_columns - part * width
            _finish_tile(out.at(first + top), sums, size, group * panels.group_columns + part * width, vectors)
