"""The GEMM inside a factorization.

Each element of the result continues its own chain of fused multiply-adds, in index order. So an algorithm that is
blocked on this gives the bits of the unblocked one, whatever the blocks, the tiles and the threads are.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import (
    F64,
    Pointer,
    Span,
    Value,
    Variable,
    branches,
    first_lanes,
    fma,
    loop,
    minimum,
    subroutine,
    target,
)
from evenflame._kernels.matrices import Layout, Matrix
from evenflame._kernels.microkernel import TileShape, tile_shape
from evenflame._kernels.packing import column_pointers, pack_panel

_DEPTH = 128
_COLUMNS = 128
PACKING_SIZE = _DEPTH * _COLUMNS
"""The elements of scratch that `subtract_product` needs."""


@subroutine
def _subtract_tile(
    out: Sequence[Pointer],
    left: Sequence[Pointer],
    left_step: Value,
    panel: Pointer,
    depth: Value,
    columns: Value,
    *,
    shape: TileShape,
    width: int,
) -> None:
    """A row may be listed twice, since all are loaded before any is stored."""
    spans = [
        Span(at, shape.lanes, first_lanes(columns - at, shape.lanes)) for at in range(0, shape.columns, shape.lanes)
    ]
    chains = [[Variable(row[span]) for span in spans] for row in out]
    for k in loop(depth):
        vectors = [panel[Span(k * width + span.start, span.lanes)] for span in spans]
        for row, row_chains in zip(left, chains, strict=True):
            factor = -row[k * left_step]
            for chain, vector in zip(row_chains, vectors, strict=True):
                chain.value = fma(factor, vector, chain.value)
    for row, row_chains in zip(out, chains, strict=True):
        for span, chain in zip(spans, row_chains, strict=True):
            row[span] = chain.value


@subroutine
def _subtract_packed(out: Matrix, left: Matrix, panels: Pointer, rows: Value, depth: Value, columns: Value) -> None:
    shape = tile_shape(target(), F64)
    for top in loop(0, rows, shape.rows):
        outputs, factors = (column_pointers(x.transposed, top, shape.rows, rows) for x in (out, left))
        for first in loop(0, columns, shape.columns):
            for row in range(shape.rows, 2 * shape.rows):
                for line in range(0, shape.columns, 8):
                    out.at(top + row, first + line).data.prefetch(for_writing=True, cache_level=2)
            arguments = [row + first for row in outputs], factors, left.column_stride, panels + first * depth
            for is_narrow in branches(columns - first <= shape.lanes):
                fitted = shape._replace(vectors=1) if is_narrow else shape
                _subtract_tile(*arguments, depth, columns - first, shape=fitted, width=shape.columns)


@subroutine
def subtract_product(
    out: Matrix, left: Matrix, right: Matrix, size: Sequence[Value], packing: Pointer, *, layout: Layout = "by_row"
) -> None:
    """`out -= left @ right`. `size` is rows, depth and columns. `out` has dense rows, and `right` has `layout`."""
    rows, depth, columns = size
    width = tile_shape(target(), F64).columns
    for first in loop(0, columns * (rows > 0).to(columns.element), _COLUMNS):
        count = minimum(columns - first, _COLUMNS)
        for start in loop(0, depth, _DEPTH):
            terms = minimum(depth - start, _DEPTH)
            for column in loop(0, count, width):
                part = right.at(start, first + column)
                pack_panel(part, terms, count - column, packing + column * terms, width=width, layout=layout)
            _subtract_packed(out.at(0, first), left.at(0, start), packing, rows, terms, count)
