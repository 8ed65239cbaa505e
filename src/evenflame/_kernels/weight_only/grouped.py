"""The grouped GEMM for quantized matrices that lie one after another, each in whole panels. It keeps `gemm`'s rule.

As for floats, a group's lone row goes to the GEMV's microkernel, and larger groups to the GEMM's.
"""

from __future__ import annotations

from evenflame._codegen.builder import (
    F32,
    Buffer,
    Plan,
    Pointer,
    Value,
    cases,
    kernel,
    loop,
    maximum,
    minimum,
    scratch,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._kernels.epilogue import Destination
from evenflame._kernels.gemm.grouped import Groups, list_groups
from evenflame._kernels.weight_only.activations import quantize_activations
from evenflame._kernels.weight_only.gemm import MOST_TASK_ROWS, TASK_COLUMNS, Tiling, microkernel, record_of, tiling_of
from evenflame._kernels.weight_only.layout import PANEL_ROWS, Packed, Panels


@kernel
def _quantized_lone_rows(
    x: Pointer, matrix: Panels, out: Destination, groups: Groups, sizes: tuple[Value, ...], *, tiling: Tiling
) -> None:
    """A task takes one panel from each of a few strips of a matrix."""
    (columns, panel_count, strip), sums = sizes, scratch(F32)
    for task in tasks():
        slot, position = split_index(task, strip)
        with when(groups.rows(slot) == 1):
            first, row = groups.number(slot) * panel_count, groups.top(slot)
            numbers = [minimum(position + at * strip, panel_count - 1) for at in range(tiling.panels)]
            panels = [matrix.at(first + number)._replace(format=None) for number in numbers]
            records = x + row * matrix.groups * tiling.record.words
            microkernel(panels, records, sums, format=matrix.format, tiling=tiling, rows=1)
            for at in loop(tiling.panels):
                column = (position + at * strip) * PANEL_ROWS
                out.at(row, column).store_run(sums + at * PANEL_ROWS, minimum(columns - column, PANEL_ROWS))


@kernel
def _quantized_several_rows(
    x: Pointer, matrix: Panels, out: Destination, groups: Groups, sizes: tuple[Value, ...], *, tiling: Tiling
) -> None:
    """The rows of `x` are in tiles, and a group may start inside one. Rows go in pairs, so a neighbour may go along."""
    (columns, panel_count, chunks), sums = sizes, scratch(F32)
    words, step = tiling.record.words, tiling.vectors * target().lanes(F32)
    for task in tasks():
        slot, chunk = split_index(task, chunks)
        with when((rows := groups.rows(slot)) > 1):
            top, first = groups.top(slot), chunk * TASK_COLUMNS
            width, origin = minimum(columns - first, TASK_COLUMNS), groups.number(slot) * panel_count * PANEL_ROWS
            for band in loop(top & -tiling.rows, top + rows, MOST_TASK_ROWS):
                start, stop = maximum(band, top), minimum(band + MOST_TASK_ROWS, top + rows)
                for column in loop(0, width, step):
                    panel = matrix.at(*split_index(origin + first + column, PANEL_ROWS))._replace(format=None)
                    for tile in loop(band, stop, tiling.rows):
                        row = maximum(tile, start & -2)
                        records = x + (tile * matrix.groups + row - tile) * words
                        place = sums + ((row - band) * TASK_COLUMNS + column)
                        height = (minimum(stop, tile + tiling.rows) - row + 1) & -2
                        for count in cases(height, range(2, tiling.rows + 1, 2)):
                            microkernel([panel], records, place, format=matrix.format, tiling=tiling, rows=count)
                for row in loop(start, stop):
                    out.at(row, first).store_run(sums + (row - band) * TASK_COLUMNS, width)


def quantized_grouped_gemm(plan: Plan, x: Buffer, matrices: Packed, edges: Buffer, out: Buffer) -> None:
    """Plan `out[rows] = x[rows] @ matrices[group].T`. `edges` is from `group_edges`."""
    (rows, columns), (groups, slots) = out.shape, list_groups(plan, edges, out)
    panel_count, term_groups = -(-columns // PANEL_ROWS), matrices.codes.shape[1]
    record = record_of(plan.target, matrices.format, matrices.zeros is not None)
    panel_cost = term_groups * matrices.format.group_size * PANEL_ROWS / plan.target.lanes(F32)
    shared = Panels.of(plan, matrices), Destination.of(out), groups

    tiling = tiling_of(plan.target, record, is_one_row=True)
    records = quantize_activations(plan, x, rows, term_groups, record, tiling.rows)
    strip = -(-panel_count // tiling.panels)
    plan.launch(
        _quantized_lone_rows(records, *shared, (columns, panel_count, strip), tiling=tiling),
        tasks=slots * strip,
        cost=100 + 1.4 * panel_cost * tiling.panels,
        scratch=TASK_COLUMNS * F32.size,
    )

    tiling = tiling_of(plan.target, record, is_one_row=False)
    records = quantize_activations(plan, x, rows, term_groups, record, tiling.rows)
    chunks = -(-columns // TASK_COLUMNS)
    plan.launch(
        _quantized_several_rows(records, *shared, (columns, panel_count, chunks), tiling=tiling),
        tasks=slots * chunks,
        cost=100 + panel_cost * TASK_COLUMNS / PANEL_ROWS * (1 + 0.4 * rows / (edges.shape[0] - 1)),
        scratch=MOST_TASK_ROWS * TASK_COLUMNS * F32.size,
    )
