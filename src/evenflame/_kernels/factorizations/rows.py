"""Operations on rows, whose arithmetic does not depend on the target's vectors."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import (
    F64,
    I64,
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    fma,
    loop,
    maximum,
    select,
    shuffle,
    spans,
    subroutine,
    when,
)
from evenflame._kernels.matrices import Matrix

LANES = 8
"""The lanes of a dot product, on every CPU."""
_CHAINS = 4
EPSILON = float.fromhex("0x1p-53")
_EXPONENT_BITS = 0x7FF << 52


def across_lanes(totals: Value, join: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    """Fold a vector in half until one lane is left."""
    while half := totals.lanes // 2:
        totals = join(shuffle(totals, totals, range(half)), shuffle(totals, totals, range(half, 2 * half)))
    return totals


def dot(x: Pointer, y: Pointer, length: Value) -> Value:
    chains = [Variable(constant(0, F64, LANES)) for _ in range(_CHAINS)]
    whole = length & -(_CHAINS * LANES)
    for start in loop(0, whole, _CHAINS * LANES):
        for at, chain in enumerate(chains):
            span = Span(start + at * LANES, LANES)
            chain.value = fma(x[span], y[span], chain.value)
    totals = Variable((chains[0].value + chains[1].value) + (chains[2].value + chains[3].value))
    for span in spans(whole, length, lanes=LANES):
        totals.value = fma(x[span], y[span], totals.value)
    return across_lanes(totals.value)


def subtract_multiple(row: Pointer, factor: Value, other: Pointer, length: Value) -> None:
    for span in spans(length, lanes=LANES):
        row[span] = fma(-factor, other[span], row[span])


@subroutine
def divide(row: Pointer, divisor: Value, length: Value) -> None:
    for span in spans(length, lanes=LANES):
        row[span] = row[span] / divisor


@subroutine
def swap(x: Pointer, y: Pointer, length: Value) -> None:
    for span in spans(length, lanes=LANES):
        x[span], y[span] = y[span], x[span]


@subroutine
def set_diagonal(matrix: Matrix, rows: Value, columns: Value, value: Value) -> None:
    """All else becomes zero."""
    for row in loop(rows):
        for span in spans(columns, lanes=LANES):
            matrix.at(row).data[span] = select(span.indices == row, value, 0)


@subroutine
def copy_rows(source: Matrix, out: Matrix, rows: Value, columns: Value) -> None:
    for row in loop(rows):
        for span in spans(columns, lanes=LANES):
            out.at(row).data[span] = source.at(row).data[span]


def magnitude(x: Pointer, length: Value, if_zero: int = 1) -> Value:
    """A power of two near the largest element, to divide by before squaring. It is infinite if one is not finite."""
    exponents = Variable(constant(0, I64, LANES))
    for span in spans(length, lanes=LANES):
        exponents.value = maximum(x[span].bits_as(I64) & _EXPONENT_BITS, exponents.value)
    size = across_lanes(exponents.value, maximum).bits_as(F64)
    return select(size == 0, if_zero, size)


def first_largest(x: Pointer, first: Value, stop: Value, stride: Value | int = 1, *, by_size: bool = False) -> Value:
    def key(at: Value) -> Value:
        return abs(x[at * stride]) if by_size else x[at * stride]

    best, largest = Variable(first), Variable(key(first))
    for at in loop(first + 1, stop):
        with when(key(at) > largest.value):
            best.value, largest.value = at, key(at)
    return best.value
