"""`x @ matrix.T` for a quantized matrix. There is one rule, for one row of `x` or many, on every target.

1. Each group of each row of `x` gets the scale `max(abs(x)) / 127`, and the codes `round(x / scale)`.
2. `dot = sum(weight code * x code) - zero * sum(x code)` over the group. Both sums are exact integers.
3. From the first group to the last, `total = fma(dot, weight scale * x scale, total)` in float32, starting at zero.

Vectors run across the rows of the matrix, so no sum crosses lanes. Targets differ only in step 2, which is exact.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from evenflame._codegen.builder import (
    F32,
    I8,
    I16,
    I32,
    U16,
    U32,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    cases,
    constant,
    fma,
    kernel,
    loop,
    minimum,
    scratch,
    split_index,
    subroutine,
    target,
    tasks,
)
from evenflame._codegen.dot_products import add_dots, factors_of, nibble_dots, sum_of_halves
from evenflame._codegen.targets import Target
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.weight_only.activations import Record, quantize_activations
from evenflame._kernels.weight_only.layout import PANEL_ROWS, WORD_BYTES, Format, Packed, Panels

TASK_COLUMNS = 4 * PANEL_ROWS
MOST_TASK_ROWS = 128
_UNROLLED_TERMS = 32  # `nibble_dots` can sum this many in 16 bits.
_BYTES_AHEAD = 2048  # Panels follow one another, so this runs on into the next.
_SCALES_AHEAD = 128
_STREAMS = 2


def _uses_nibble_dots(chosen: Target, format: Format) -> bool:
    return format.bits == 4 and chosen.architecture == "x86_64" and not chosen.byte_dot


def _code_offset(chosen: Target, format: Format) -> int:
    """What is taken off each code before it is multiplied: Arm's dot product needs both factors signed."""
    return 128 if format.bits == 8 and factors_of(chosen).left is I8 else 0


def record_of(chosen: Target, format: Format, has_zeros: bool) -> Record:
    element = I8 if _uses_nibble_dots(chosen, format) else factors_of(chosen).right
    return Record(format.group_size, element, None if has_zeros else _code_offset(chosen, format) - format.default_zero)


def _unpacked(words: Value, format: Format, record: Record) -> list[Value]:
    """The factors that a word of codes holds: one vector for each word of activations that it meets."""
    parts = [words] if format.bits == 8 else [words & 0x0F0F0F0F, (words >> 4) & 0x0F0F0F0F]
    if record.element is I16:
        return [half for part in parts for half in (part & 0x00FF00FF, (part.bits_as(U16) >> 8).bits_as(U32))]
    return [words ^ 0x80808080] if _code_offset(target(), format) else parts


def _add_terms(
    dots: Sequence[Sequence[Variable]], codes: Sequence[Pointer], x: Pointer, terms: int, format: Format, record: Record
) -> None:
    """Add `terms` products to `dots[vector][row]`. `x` points into the first row's record."""
    lanes, in_shorts = target().lanes(I32), _uses_nibble_dots(target(), format)
    halves: dict[Variable, Value] = {}
    for word in range(terms // format.codes_per_word):
        (codes[0] + (word * PANEL_ROWS + _BYTES_AHEAD // WORD_BYTES)).prefetch()  # The vectors share a cache line.
        unpacked = [_unpacked(start[Span(word * PANEL_ROWS, lanes)], format, record) for start in codes]
        for position, factors in enumerate(zip(*unpacked, strict=True), word * len(unpacked[0])):
            for row, row_dots in enumerate(zip(*dots, strict=True)):
                # A broadcast costs about as much as a product, so every vector of weights shares it.
                inputs = x[row * record.words + position].splat(lanes)
                for factor, dot in zip(factors, row_dots, strict=True):
                    if in_shorts:
                        pairs = nibble_dots(factor, inputs)
                        halves[dot] = halves[dot] + pairs if dot in halves else pairs
                    else:
                        dot.value = add_dots(dot.value, factor, inputs)
    for dot, pairs in halves.items():
        dot.value += sum_of_halves(pairs)


def _group_dots(places: Sequence[Panels], x: Pointer, rows: int, record: Record) -> list[list[Value]]:
    """Step 2 for one group, as floats: `[vector][row]`."""
    format, lanes = places[0].format, target().lanes(I32)
    last_words = [x[row * record.words + record.sum_at] for row in range(rows)]
    has_zeros = record.sum_factor is None
    offset = _code_offset(target(), format)
    # With zero points of its own, the first sum is needed whole, so the offset is put back.
    starts = [word.bits_as(F32).to(I32) * offset if offset else constant(0, I32) for word in last_words]
    dots = [[Variable(start.splat(lanes)) for start in (starts if has_zeros else last_words)] for _ in places]
    # Given a long body with many products, LLVM reorders it until 16 registers overflow. One word a turn stays in them.
    is_crowded = record.element is I16 and rows > 1 and target().registers <= 16
    step = format.codes_per_word if is_crowded else math.gcd(format.group_size, _UNROLLED_TERMS)
    for turn in [0] if step == format.group_size else loop(format.group_size // step):
        codes = [place.words + turn * (step // format.codes_per_word * PANEL_ROWS) for place in places]
        _add_terms(dots, codes, x + turn * (step * record.element.size // WORD_BYTES), step, format, record)
    results = [[dot.value.to(F32) for dot in row_dots] for row_dots in dots]
    if not has_zeros:
        return results
    zeros = [place.zeros[Span(0, lanes)].to(F32) for place in places]
    return [
        [fma(-zero, word.bits_as(F32), dot) for word, dot in zip(last_words, row_dots, strict=True)]
        for zero, row_dots in zip(zeros, results, strict=True)
    ]


class Tiling(NamedTuple):
    """The microkernel takes up to `rows` rows of `x`, and `vectors` vectors of outputs from each of `panels` panels."""

    rows: int
    vectors: int
    panels: int
    record: Record


def tiling_of(chosen: Target, record: Record, is_one_row: bool) -> Tiling:
    vectors = PANEL_ROWS // chosen.lanes(F32)
    if is_one_row:
        return Tiling(1, vectors, _STREAMS, record)
    return Tiling(chosen.registers // 4, min(vectors, 2), 1, record)


@subroutine
def microkernel(
    panels: Sequence[Panels], x: Pointer, sums: Pointer, *, format: Format, tiling: Tiling, rows: int
) -> None:
    """The totals stay in `sums`. They are touched once a group, and the dot products need the registers."""
    lanes, record = target().lanes(F32), tiling.record

    def total(panel: int, vector: int, row: int) -> Span:
        return Span(row * TASK_COLUMNS + panel * PANEL_ROWS + vector * lanes, lanes)

    for place in itertools.product(range(len(panels)), range(tiling.vectors), range(rows)):
        sums[total(*place)] = 0
    for group in loop(panels[0].groups):
        records = x + group * (tiling.rows * record.words)
        for number, panel in enumerate(panels):
            places = [panel._replace(format=format).group(group).at(0, at * lanes) for at in range(tiling.vectors)]
            for stream in filter(None, (places[0].scales, places[0].zeros)):
                (stream + _SCALES_AHEAD).prefetch()
            dots = _group_dots(places, records, rows, record)
            weight_scales = [place.scales[Span(0, lanes)].to(F32) for place in places]
            for row in range(rows):
                x_scale = records.cast(F32)[row * record.words + record.scale_at]
                for vector, weight_scale in enumerate(weight_scales):
                    span = total(number, vector, row)
                    sums[span] = fma(dots[vector][row], weight_scale * x_scale, sums[span])


@kernel
def _quantized_gemm(
    x: Pointer, matrix: Panels, out: Destination, out_rows: Odometer, sizes: tuple[Value, ...], *, tiling: Tiling
) -> None:
    """A task takes a band of rows of `x` and a few panels. A panel stays in the L1 cache while the band passes by."""
    rows, columns, band_rows, bands = sizes
    lanes, sums = target().lanes(F32), scratch(F32)
    for task in tasks():
        chunk, band = split_index(task, bands)
        top, first = band * band_rows, chunk * TASK_COLUMNS
        height, width = minimum(rows - top, band_rows), minimum(columns - first, TASK_COLUMNS)
        for column in loop(0, width, tiling.vectors * lanes):
            # A subroutine's positional arguments are run-time values only, so the format goes by keyword.
            panel = matrix.at(*split_index(first + column, PANEL_ROWS))._replace(format=None)
            for row in loop(0, height, tiling.rows):
                tile = x + (top + row) * matrix.groups * tiling.record.words
                for count in cases((minimum(height - row, tiling.rows) + 1) & -2, range(2, tiling.rows + 1, 2)):
                    place = sums + (row * TASK_COLUMNS + column)
                    microkernel([panel], tile, place, format=matrix.format, tiling=tiling, rows=count)
        for row in loop(height):
            destination = out.moved(out_rows.offsets(top + row, len(out.data))).at(first)
            destination.store_run(sums + row * TASK_COLUMNS, width)


@kernel
def _quantized_gemv(
    x: Pointer, matrix: Panels, out: Destination, columns: Value, strip: Value, *, tiling: Tiling
) -> None:
    """A core reads fastest from several long streams. So a task takes one panel from each of a few strips of them."""
    sums, last = scratch(F32), split_index(columns - 1, PANEL_ROWS)[0]
    for task in tasks():
        section, position = split_index(task, strip)
        first = section * (strip * tiling.panels) + position
        panels = [matrix.at(minimum(first + at * strip, last))._replace(format=None) for at in range(tiling.panels)]
        microkernel(panels, x, sums, format=matrix.format, tiling=tiling, rows=1)
        for at in loop(tiling.panels):
            column = (first + at * strip) * PANEL_ROWS
            out.at(column).store_run(sums + at * PANEL_ROWS, minimum(columns - column, PANEL_ROWS))


def quantized_gemm(plan: Plan, x: Buffer, matrix: Packed, out: Buffer, epilogue: Epilogue) -> None:
    """Plan `out = epilogue(x @ matrix.T)`. `x` and `out` have the same leading dims, and any strides."""
    rows, columns = math.prod(out.shape[:-1]), out.shape[-1]
    groups, lanes = matrix.codes.shape[1], plan.target.lanes(F32)
    record = record_of(plan.target, matrix.format, matrix.zeros is not None)
    tiling = tiling_of(plan.target, record, is_one_row=rows == 1)
    records, panels = quantize_activations(plan, x, rows, groups, record, tiling.rows), Panels.of(plan, matrix)
    outputs = epilogue.buffers(out)
    destination = Destination.of(out, epilogue, [Dim(columns, tuple(buffer.strides[-1] for buffer in outputs))])
    panel_cost = groups * matrix.format.group_size * PANEL_ROWS / lanes

    if tiling.rows == 1:
        strip = -(-columns // (get_num_threads() * tiling.panels * PANEL_ROWS))
        plan.launch(
            _quantized_gemv(records, panels, destination, columns, strip, tiling=tiling),
            tasks=-(-columns // (strip * tiling.panels * PANEL_ROWS)) * strip,
            cost=100 + 1.4 * panel_cost * tiling.panels,
            scratch=TASK_COLUMNS * F32.size,
        )
        return
    bands = -(-rows // MOST_TASK_ROWS)
    band_rows = -(-rows // (bands * tiling.rows)) * tiling.rows
    bands = -(-rows // band_rows)
    out_rows = Odometer.over(plan, merged_dims(outputs, range(out.ndim - 1)))
    plan.launch(
        _quantized_gemm(records, panels, destination, out_rows, (rows, columns, band_rows, bands), tiling=tiling),
        tasks=bands * -(-columns // TASK_COLUMNS),
        cost=100 + panel_cost * TASK_COLUMNS / PANEL_ROWS * (1 + 0.4 * min(rows, band_rows)),
        scratch=band_rows * TASK_COLUMNS * F32.size,
    )
