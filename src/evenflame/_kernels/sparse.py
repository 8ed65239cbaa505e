"""Products of a matrix in compressed sparse rows (CSR) with dense ones: SpMM, its transpose, and SDDMM.

Each output is one chain of fused multiply-adds over the stored entries, in their order. The kernels check every row's
bounds and every column before using them.
"""

from __future__ import annotations

from typing import NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    branches,
    constant,
    fail,
    first_lanes,
    fma,
    kernel,
    loop,
    minimum,
    round_up,
    shuffle,
    spans,
    target,
    tasks,
    when,
)
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.copy import contiguous, copy

_MOST_VECTORS = 8
"""How many vectors of a row's sums stay in registers, which hides the latency of a fused multiply-add."""
_ROWS_PER_TASK = 16


class Rows(NamedTuple):
    """Where the entries are. `entries` and `width` are the limits of `offsets` and `columns`."""

    offsets: Pointer
    columns: Pointer
    height: Value
    entries: Value
    width: Value

    def bounds(self, row: Value) -> tuple[Value, Value]:
        start, stop = self.offsets[row].to(I64), self.offsets[row + 1].to(I64)
        with when((start < 0) | (stop > self.entries)):
            fail(row)
        return start, stop

    def column(self, entry: Value, row: Value) -> Value:
        column = self.columns[entry].to(I64)
        with when((column < 0) | (column >= self.width)):
            fail(row)
        return column


def _rows(plan: Plan, offsets: Buffer, columns: Buffer, width: int) -> Rows:
    arrays = contiguous(plan, offsets), contiguous(plan, columns)
    return Rows._make((*arrays, offsets.numel - 1, columns.numel, width))


def _bad_row(row: int) -> Exception:
    return RuntimeError(f"row {row} of a sparse matrix has an index that is out of bounds.")


def _multiply_add(x: Value, y: Value, total: Value) -> Value:
    return fma(x, y, total) if total.element.kind == "float" else x * y + total


@kernel
def _spmm(rows: Rows, values: Pointer, dense: Pointer, out: Pointer, length: Value, *, vectors: int) -> None:
    element = out.element.computed
    lanes = target().lanes(element)
    for task in tasks():
        for row in loop(task * _ROWS_PER_TASK, minimum((task + 1) * _ROWS_PER_TASK, rows.height)):
            start, stop = rows.bounds(row)
            for left in loop(0, length, vectors * lanes):
                for is_whole in branches(left + vectors * lanes <= length):
                    lefts = [left + vector * lanes for vector in range(vectors)]
                    strip = [Span(at, lanes, None if is_whole else first_lanes(length - at, lanes)) for at in lefts]
                    totals = [Variable(constant(0, element, lanes)) for _ in strip]
                    for entry in loop(start, stop):
                        source, factor = dense + rows.column(entry, row) * length, values[entry].splat(lanes)
                        for span, total in zip(strip, totals, strict=True):
                            total.value = _multiply_add(factor, source[span], total.value)
                    for span, total in zip(strip, totals, strict=True):
                        (out + row * length)[span] = total.value


def spmm(plan: Plan, offsets: Buffer, columns: Buffer, values: Buffer, dense: Buffer, out: Buffer) -> None:
    """Plan `out = matrix @ dense`, for a contiguous `out`."""
    (count, length), lanes = out.shape, plan.target.lanes(out.element.computed)
    needed = -(-length // lanes)
    vectors = min(_MOST_VECTORS, 1 << (needed - 1).bit_length())
    operands = _rows(plan, offsets, columns, dense.shape[0]), contiguous(plan, values), contiguous(plan, dense)
    cost = _ROWS_PER_TASK * (1 + values.numel / count) * (4 + 2 * needed)
    call = _spmm(*operands, out, length, vectors=vectors)
    plan.launch(call, tasks=-(-count // _ROWS_PER_TASK), cost=cost, error=_bad_row)


@kernel
def _transposed_spmm(rows: Rows, values: Pointer, dense: Pointer, out: Pointer, length: Value, strip: Value) -> None:
    """A task owns a strip of the result's columns and walks all entries, so no sum depends on the threads."""
    lanes = target().lanes(out.element)
    for task in tasks():
        left, right = task * strip, minimum((task + 1) * strip, length)
        for row in loop(rows.height):
            source = dense + row * length
            for entry in loop(*rows.bounds(row)):
                totals, factor = out + rows.column(entry, row) * length, values[entry].splat(lanes)
                for span in spans(left, right, lanes=lanes):
                    totals[span] = _multiply_add(factor, source[span], totals[span])


def transposed_spmm(plan: Plan, offsets: Buffer, columns: Buffer, values: Buffer, dense: Buffer, out: Buffer) -> None:
    """Plan `out = matrix.T @ dense`, with the bits that `spmm` gives for the transpose, and without sorting it."""
    (width, length), element = out.shape, out.element.computed
    totals = out if out.element is element else plan.temporary(element, out.shape)
    copy(plan, 0, totals)
    strip = round_up(-(-length // get_num_threads()), 64 // element.size)  # Threads share no cache line.
    operands = _rows(plan, offsets, columns, width), contiguous(plan, values), contiguous(plan, dense)
    cost = values.numel * (4 + strip / 4)
    plan.launch(
        _transposed_spmm(*operands, totals, length, strip), tasks=-(-length // strip), cost=cost, error=_bad_row
    )
    copy(plan, totals, out)


_DOT_LANES = 16
"""The same on every CPU, since it decides the order of the sum."""


@kernel
def _sddmm(rows: Rows, left: Pointer, right: Pointer, out: Pointer, length: Value) -> None:
    for task in tasks():
        for row in loop(task * _ROWS_PER_TASK, minimum((task + 1) * _ROWS_PER_TASK, rows.height)):
            x = left + row * length
            for entry in loop(*rows.bounds(row)):
                y, total = (
                    right + rows.column(entry, row) * length,
                    Variable(constant(0, out.element.computed, _DOT_LANES)),
                )
                for span in spans(length, lanes=_DOT_LANES):
                    total.value = _multiply_add(x[span], y[span], total.value)
                folded = total.value
                while (half := folded.lanes // 2) > 1:
                    folded = shuffle(folded, folded, range(half)) + shuffle(folded, folded, range(half, 2 * half))
                out[entry] = folded.lane(0) + folded.lane(1)


def sddmm(plan: Plan, offsets: Buffer, columns: Buffer, left: Buffer, right: Buffer, out: Buffer) -> None:
    """Plan `left @ right.T` at the entries alone. Term i goes to lane i % 16, and the lanes are folded in half."""
    count, length = left.shape
    copy(plan, 0, out)  # For entries that belong to no row.
    operands = _rows(plan, offsets, columns, right.shape[0]), contiguous(plan, left), contiguous(plan, right)
    cost = _ROWS_PER_TASK * out.numel / max(count, 1) * (12 + length / 8)
    plan.launch(_sddmm(*operands, out, length), tasks=-(-count // _ROWS_PER_TASK), cost=cost, error=_bad_row)
