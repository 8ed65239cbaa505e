"""Distances between the rows of two matrices, and their gradient, in tiles as a GEMM is.

Rows are subtracted, so near ones lose no accuracy. The powers of the differences are summed in the order of a product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    copysign,
    first_lanes,
    fma,
    is_nan,
    kernel,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    spans,
    split_index,
    sqrt,
    tasks,
)
from evenflame._kernels.elementwise import Access, access_of, write
from evenflame._kernels.functions import pow
from evenflame._kernels.matrices import Batch, Matrix, swapped, with_dense_rows
from evenflame._kernels.microkernel import Tile, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import column_pointers, in_panels

_Norm = Literal["count", "absolute", "square", "greatest", "power"]
_NORMS: dict[float, _Norm] = {0: "count", 1: "absolute", 2: "square", math.inf: "greatest"}
_TILES_PER_TASK = 16


def _with_term(total: Value, difference: Value, norm: _Norm, p: Value) -> Value:
    if norm == "square":
        return fma(difference, difference, total)
    size = abs(difference)
    if norm == "greatest":
        return select(is_nan(size), size, maximum(size, total))
    if norm == "count":
        return total + (size != 0).to(size.element)
    return total + (size if norm == "absolute" else pow(size, p.splat(size.lanes)))


def _add_terms(
    tile: Tile, rows: Sequence[Pointer], panel: Pointer, terms: tuple[Value | int, Value], norm: _Norm, p: Value
) -> None:
    shape = tile.shape
    for k in loop(*terms):
        others = [panel[Span(k * shape.columns + at, shape.lanes)] for at in range(0, shape.columns, shape.lanes)]
        for row, chains in zip(rows, tile.chains, strict=True):
            own = row[k]
            for chain, other in zip(chains, others, strict=True):
                chain.value = _with_term(chain.value, own - other, norm, p)


@kernel
def _distances(
    batch: Batch, sizes: Sequence[Value], p: Value, *, shape: TileShape, norm: _Norm, access: Access
) -> None:
    """A task takes a band of rows of the first matrix, and one panel of the second."""
    rows, width, columns, bands, panels = sizes
    sums, p = scratch(shape.element), p.to(shape.element)
    for task in tasks():
        rest, number = split_index(task, panels)
        member, band = split_index(rest, bands)
        x, others, out = batch.member(member)
        first, start = number * shape.columns, band * (_TILES_PER_TASK * shape.rows)
        for top in loop(start, minimum(start + _TILES_PER_TASK * shape.rows, rows), shape.rows):
            operands = column_pointers(x.transposed, top, shape.rows, rows), others.at(0, first).data
            if norm == "greatest":
                _add_terms(tile := Tile(shape), *operands, (0, width), norm, p)
                tile.add_to(sums, shape.columns, True)
            else:
                for block in ordered_blocks(width, sums, shape.rows * shape.columns):
                    _add_terms(tile := Tile(shape), *operands, (block.start, block.stop), norm, p)
                    tile.add_to(sums, shape.columns, block.opens_group)
            for row in loop(minimum(rows - top, shape.rows)):
                for span in spans(minimum(columns - first, shape.columns), lanes=shape.lanes):
                    total = sums[Span(row * shape.columns + span.start, shape.lanes)]
                    if norm in ("square", "power"):
                        total = sqrt(total) if norm == "square" else pow(total, (1 / p).splat(shape.lanes))
                    write(out.at(top + row, first).data, span, out.column_stride, access, total)


def distances(plan: Plan, x: Buffer, others: Buffer, out: Buffer, p: float) -> None:
    """Plan `out[..., i, j] = norm(x[..., i, :] - others[..., j, :], p)`. All have the same batch dims."""
    norm, shape = _NORMS.get(p, "power"), tile_shape(plan.target, x.element)
    if others.shape[-2] < min(x.shape[-2], shape.lanes // 2):  # Too few to fill vectors.
        x, others, out = others, x, swapped(out)
    *batch, rows, columns = out.shape
    if norm == "power":
        shape = shape._replace(rows=1, vectors=1)
    elif rows == 1:
        shape = shape._replace(rows=1)
    elif columns <= shape.lanes:
        shape = shape._replace(vectors=1)
    width, bands, panels = x.shape[-1], -(-rows // (_TILES_PER_TASK * shape.rows)), -(-columns // shape.columns)
    operands = Batch.of(
        plan, [with_dense_rows(plan, x), in_panels(plan, swapped(others), x.element, shape.columns), out]
    )
    sizes, access = (rows, width, columns, bands, panels), access_of(out.strides[-1] if columns > 1 else 1)
    plan.launch(
        _distances(operands, sizes, float(p), shape=shape, norm=norm, access=access),
        tasks=math.prod(batch) * bands * panels,
        cost=50 + rows / bands * shape.vectors * (10 + width * (60 if norm == "power" else 1)),
        scratch=sum_levels(width) * shape.rows * shape.columns * shape.element.size,
    )


def _slope(difference: Value, length: Value | None, norm: _Norm, p: Value) -> Value:
    """Of a term, without the factor that the root adds. It is 0 at the cusp."""
    if norm == "square":
        return difference
    size = abs(difference)
    slope = pow(size, (p - 1).splat(size.lanes)) if norm == "power" else size.like(1)
    counts = size > 0 if length is None else (size > 0) & (size == length)
    return select(counts, copysign(slope, difference), difference * 0)


@kernel
def _weighted_slopes(batch: Batch, sizes: Sequence[Value], p: Value, *, shape: TileShape, norm: _Norm) -> None:
    """A task takes one tile of rows and features, past which all the rows of the second matrix go."""
    rows, width, columns, bands, chunks = sizes
    sums, p = scratch(shape.element), p.to(shape.element)
    for task in tasks():
        rest, band = split_index(task, bands)
        member, chunk = split_index(rest, chunks)
        x, others, weights, lengths, out = batch.member(member)
        top, first = band * shape.rows, chunk * shape.columns
        starts = [first + at for at in range(0, shape.columns, shape.lanes)]
        features = [Span(start, shape.lanes, first_lanes(width - start, shape.lanes)) for start in starts]

        def of_rows(matrix: Matrix) -> list[Pointer]:
            return column_pointers(matrix.transposed, top, shape.rows, rows)  # noqa: B023

        own = [[row[span] for span in features] for row in of_rows(x)]
        own_weights, own_lengths = of_rows(weights), lengths and of_rows(lengths)
        for block in ordered_blocks(columns, sums, shape.rows * shape.columns):
            tile = Tile(shape)
            for j in loop(block.start, block.stop):
                vectors = [
                    others.at(0, first).at(j).data[Span(at * shape.lanes, shape.lanes)] for at in range(len(starts))
                ]
                for row, chains in enumerate(tile.chains):
                    weight = own_weights[row][j * weights.column_stride]
                    length = own_lengths[row][j * lengths.column_stride] if lengths else None
                    for chain, mine, other in zip(chains, own[row], vectors, strict=True):
                        chain.value = fma(weight, _slope(mine - other, length, norm, p), chain.value)
            tile.add_to(sums, shape.columns, block.opens_group)
        for line in loop(minimum(rows - top, shape.rows)):
            for at, span in enumerate(features):
                out.at(top + line).data[span] = sums[Span(line * shape.columns + at * shape.lanes, shape.lanes)]


def weighted_slopes(
    plan: Plan, x: Buffer, others: Buffer, weights: Buffer, lengths: Buffer | None, out: Buffer, p: float
) -> None:
    """Plan `out[..., i, :]` as the sum over j of `weights[..., i, j] * sign(t) * abs(t) ** (p - 1)`.

    `t` is `x[..., i, :] - others[..., j, :]`. For an infinite `p`, only elements of size `lengths[..., i, j]` count.
    """
    norm, shape = _NORMS.get(p, "power"), tile_shape(plan.target, x.element)
    *batch, rows, width = out.shape
    vectors = 1 if width <= shape.lanes or norm == "power" else 2
    shape = shape._replace(rows=1 if norm == "power" else plan.target.registers * 3 // (8 * vectors), vectors=vectors)
    columns, bands, chunks = others.shape[-2], -(-rows // shape.rows), -(-width // shape.columns)
    panels = in_panels(plan, others, x.element, shape.columns)
    operands = Batch.of(plan, [with_dense_rows(plan, x), panels, weights, lengths, out])
    plan.launch(
        _weighted_slopes(operands, (rows, width, columns, bands, chunks), float(p), shape=shape, norm=norm),
        tasks=math.prod(batch) * bands * chunks,
        cost=100 + columns * (60 if norm == "power" else shape.rows * vectors),
        scratch=sum_levels(columns) * shape.rows * shape.columns * shape.element.size,
    )
