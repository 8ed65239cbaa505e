"""The GEMM inside a factorization.

Each element of the result continues its own chain of fused multiply-adds, in index order. So an algorithm that is
blocked on this gives the bits of the unblocked one, whatever the blocks, the tiles and the threads are.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import (
    I64,
    Pointer,
    Span,
    Value,
    Variable,
    cases,
    first_lanes,
    fma,
    loop,
    minimum,
    select,
    subroutine,
    target,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._kernels.matrices import Layout, Matrix
from evenflame._kernels.microkernel import TileShape, tile_shape
from evenflame._kernels.packing import column_pointers, pack_panel

_DEPTH = 128
_COLUMNS = 128
_TERMS_PER_TURN = 4
PACKING_SIZE = _DEPTH * _COLUMNS
"""The elements of scratch that `subtract_product` needs."""


@subroutine
def _subtract_tile(
    out: Sequence[Pointer],
    left: Sequence[Pointer],
    left_step: Value | None,
    panel: Pointer,
    depth: Value,
    columns: Value | None,
    *,
    shape: TileShape,
    width: int,
) -> None:
    """A row may be listed twice, since all are loaded before any is stored. `columns` is None for a whole tile."""
    starts = range(0, shape.columns, shape.lanes)
    spans = [
        Span(at, shape.lanes, None if columns is None else first_lanes(columns - at, shape.lanes)) for at in starts
    ]
    chains = [[Variable(row[span]) for span in spans] for row in out]

    def subtract_term(k: Value) -> None:
        vectors = [panel[Span(k * width + span.start, span.lanes)] for span in spans]
        for row, row_chains in zip(left, chains, strict=True):
            factor = -row[k if left_step is None else k * left_step]
            for chain, vector in zip(row_chains, vectors, strict=True):
                chain.value = fma(factor, vector, chain.value)

    unrolled = depth & -_TERMS_PER_TURN if columns is None else 0
    for first in loop(0, unrolled, _TERMS_PER_TURN) if columns is None else ():
        for term in range(_TERMS_PER_TURN):
            subtract_term(first + term)
    for k in loop(unrolled, depth):
        subtract_term(k)
    for row, row_chains in zip(out, chains, strict=True):
        for span, chain in zip(spans, row_chains, strict=True):
            row[span] = chain.value


@subroutine
def _subtract_packed(out: Matrix, left: Matrix, panels: Pointer, rows: Value, depth: Value, columns: Value) -> None:
    shape = tile_shape(target(), panels.element)
    for top in loop(0, rows, shape.rows):
        outputs, factors = (column_pointers(x.transposed, top, shape.rows, rows) for x in (out, left))
        for first in loop(0, columns, shape.columns):
            for row in range(shape.rows, 2 * shape.rows):
                for line in range(0, shape.columns, LINE_BYTES // panels.element.size):
                    out.at(top + row, first + line).data.prefetch(for_writing=True, cache_level=2)
            tile, panel = [row + first for row in outputs], panels + first * depth
            # Masked stores are so slow on some CPUs that they would take as long as the arithmetic.
            kind = select(columns - first >= shape.columns, (left.column_stride != 1).to(I64), 2)
            for case in cases(select(columns - first <= shape.lanes, 3, kind), range(4)):
                step, count = left.column_stride if case else None, columns - first if case >= 2 else None
                fitted = shape._replace(vectors=1) if case == 3 else shape
                _subtract_tile(tile, factors, step, panel, depth, count, shape=fitted, width=shape.columns)


@subroutine
def subtract_product(
    out: Matrix, left: Matrix, right: Matrix, size: Sequence[Value], packing: Pointer, *, layout: Layout = "by_row"
) -> None:
    """`out -= left @ right`. `size` is rows, depth and columns. `out` has dense rows, and `right` has `layout`."""
    rows, depth, columns = size
    width = tile_shape(target(), packing.element).columns
    for first in loop(0, columns * (rows > 0).to(columns.element), _COLUMNS):
        count = minimum(columns - first, _COLUMNS)
        for start in loop(0, depth, _DEPTH):
            terms = minimum(depth - start, _DEPTH)
            for column in loop(0, count, width):
                part = right.at(start, first + column)
                pack_panel(part, terms, count - column, packing + column * terms, width=width, layout=layout)
            _subtract_packed(out.at(0, first), left.at(0, start), packing, rows, terms, count)
