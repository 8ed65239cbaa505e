"""Quantize a float matrix, and turn rows of a quantized one back into floats."""

from __future__ import annotations

from evenflame._codegen.builder import (
    F32,
    I32,
    I64,
    U32,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    constant_array,
    first_lanes,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    round_even,
    scratch,
    select,
    split_index,
    target,
    tasks,
    unchecked_integer,
    vector,
)
from evenflame._kernels.indexed import fail_on_any
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.weight_only.layout import PANEL_ROWS, Format, Packed, Panels

_PEAK_CODES = {
    4: (8.0, *(7 + step / 8 for step in range(17) if step != 8)),
    8: tuple(range(128, 119, -1)),
}
"""The codes that a group's largest weight is tried at. Past the last code, it is clipped for the sake of the others."""


def _signed_code(weight: Value, scale: Value, format: Format) -> Value:
    code = select(scale == 0, 0, round_even(weight / scale))
    return minimum(maximum(code, -format.default_zero), format.default_zero - 1)


def _best_scale(group: Pointer, peak: Value, format: Format, stored: Pointer) -> Value:
    """Of a few scales, the one that leaves the least error. `group` has a vector for each column.

    Each squared error counts by the size of its weight. Unweighted, the choice clips the largest weights for the sake
    of small ones, and language models then do worse than with no search at all.
    """
    lanes, choices = peak.lanes, _PEAK_CODES[format.bits]
    best, least_error = Variable(peak.like(0)), Variable(peak.like(float("inf")))
    # Errors are measured against the peak, so that their squares neither overflow nor vanish.
    unit = 1 / maximum(abs(peak), 2.0**-120)
    for choice in loop(len(choices)):
        # There is one more negative code than positive ones, so the sign of the scale puts the peak on that side.
        scale = (peak / -constant_array(choices, F32)[choice]).to(stored.element)
        error = Variable(peak.like(0))
        for column in loop(format.group_size):
            weight = group[Span(column * lanes, lanes)]
            miss = fma(_signed_code(weight, scale, format), -scale, weight) * unit
            error.value = fma(miss * abs(weight * unit), miss, error.value)
        is_better = error.value < least_error.value
        best.value = select(is_better, scale, best.value)
        least_error.value = select(is_better, error.value, least_error.value)
    return best.value


@kernel
def _quantize(source: Matrix, rows: Value, columns: Value, out: Panels) -> None:
    """Vectors run across the rows of a panel."""
    format, lanes = out.format, target().lanes(F32)
    weights = scratch(F32)
    for task in tasks():
        panel, group = split_index(task, out.groups)
        for first_row in loop(0, PANEL_ROWS, lanes):
            row_numbers = vector(range(lanes), I64) + (panel * PANEL_ROWS + first_row)
            peak = Variable(constant(0, F32, lanes))
            for offset in loop(format.group_size):
                column = group * format.group_size + offset
                is_inside = (row_numbers < rows) & (column < columns)
                weight = source.at(0, column).data.gather(row_numbers * source.row_stride, is_inside).to(F32)
                fail_on_any(~(abs(weight) < float("inf")), row_numbers)
                weights[Span(offset * lanes, lanes)] = weight
                peak.value = select(abs(weight) > abs(peak.value), weight, peak.value)
            place = out.at(panel, first_row).group(group)
            scale = _best_scale(weights, peak.value, format, place.scales)
            place.scales[Span(0, lanes)] = scale
            for word in loop(format.words_per_group):
                packed = Variable(constant(0, U32, lanes))
                for position, shift in enumerate(format.shifts):
                    weight = weights[Span((word * format.codes_per_word + position) * lanes, lanes)]
                    code = unchecked_integer(_signed_code(weight, scale, format), I32) + format.default_zero
                    packed.value |= code.bits_as(U32) << shift
                place.words[Span(word * PANEL_ROWS, lanes)] = packed.value


def _not_finite(row: int) -> Exception:
    return ValueError(f"cannot quantize a weight that is infinite or NaN, as one in row {row} is.")


def quantize_matrix(plan: Plan, source: Buffer, out: Packed) -> None:
    """Plan the quantization of a matrix of any strides. `out` is contiguous, and has no zero points."""
    panels, groups = out.codes.shape[:2]
    plan.launch(
        _quantize(Matrix.of(source), *source.shape, Panels.of(plan, out)),
        tasks=panels * groups,
        cost=200 * out.format.group_size,
        scratch=out.format.group_size * plan.target.vector_bytes,
        error=_not_finite,
    )


@kernel
def _dequantize(matrix: Panels, row_numbers: Pointer | None, columns: Value, out: Pointer) -> None:
    format = matrix.format
    lanes = format.codes_per_word
    for task in tasks():
        row = matrix.at(*split_index(task if row_numbers is None else row_numbers[task].to(I64), PANEL_ROWS))
        for group in loop(matrix.groups):
            place = row.group(group)
            scale = place.scales[0].to(F32)
            zero = place.zeros[0].to(F32) if place.zeros else format.default_zero
            for word in loop(format.words_per_group):
                codes = (place.words[word * PANEL_ROWS] >> vector(format.shifts, U32)) & format.highest_code
                first = group * format.group_size + word * lanes
                span = Span(task * columns + first, lanes, first_lanes(columns - first, lanes))
                out[span] = (codes.bits_as(I32).to(F32) - zero) * scale


def dequantize_rows(plan: Plan, matrix: Packed, row_numbers: Buffer | None, out: Buffer) -> None:
    """Plan `out = matrix[row_numbers]`, or all of it. The numbers are already checked, and both are contiguous."""
    columns = out.shape[-1]
    plan.launch(
        _dequantize(Panels.of(plan, matrix), row_numbers, columns, out), tasks=out.numel // columns, cost=columns / 2
    )
