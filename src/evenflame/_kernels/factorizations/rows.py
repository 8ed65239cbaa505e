"""Operations on rows, whose arithmetic does not depend on the target's vectors."""

from __future__ import annotations

from evenflame._codegen.builder import (
    F64,
    I64,
    Pointer,
    Value,
    Variable,
    constant,
    fma,
    loop,
    maximum,
    select,
    spans,
    subroutine,
)

LANES = 8
"""Term i of a dot product goes to lane i % LANES on every CPU."""
EPSILON = float.fromhex("0x1p-53")
_EXPONENT_BITS = 0x7FF << 52


def dot(x: Pointer, y: Pointer, length: Value) -> Value:
    totals = Variable(constant(0, F64, LANES))
    for span in spans(length, lanes=LANES):
        totals.value = fma(x[span], y[span], totals.value)
    terms = [totals.value.lane(at) for at in range(LANES)]
    while half := len(terms) // 2:
        terms = [left + right for left, right in zip(terms[:half], terms[half:], strict=True)]
    return terms[0]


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
def rotate(x: Pointer, y: Pointer, cosine: Value, sine: Value, length: Value) -> None:
    for span in spans(length, lanes=LANES):
        first, second = x[span], y[span]
        x[span], y[span] = fma(cosine, first, -sine * second), fma(cosine, second, sine * first)


@subroutine
def set_identity(matrix: Pointer, rows: Value, columns: Value) -> None:
    for row in loop(rows):
        for span in spans(columns, lanes=LANES):
            (matrix + row * columns)[span] = (span.indices == row).to(F64)


def magnitude(x: Pointer, length: Value) -> Value:
    """A power of two near the largest element, to divide by before squaring. It is infinite if one is not finite."""
    exponent = Variable(0)
    for at in loop(length):
        exponent.value = maximum(x[at].bits_as(I64) & _EXPONENT_BITS, exponent.value)
    size = exponent.value.bits_as(F64)
    return select(size == 0, 1, size)


def first_largest(x: Pointer, first: Value, stop: Value, stride: Value | int = 1, *, by_size: bool = False) -> Value:
    def key(at: Value) -> Value:
        return abs(x[at * stride]) if by_size else x[at * stride]

    best = Variable(first)
    for at in loop(first + 1, stop):
        best.value = select(key(at) > key(best.value), at, best.value)
    return best.value
