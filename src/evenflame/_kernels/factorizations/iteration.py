"""The implicit QR iteration, on a symmetric tridiagonal matrix or an upper bidiagonal one.

Its rotations are logged, and many sweeps of them are applied at once to each strip of the vectors' columns, which
stays in the cache meanwhile. To share a matrix among threads, each repeats the iteration, which is cheap, and rotates
its own strips.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F64,
    I64,
    Pointer,
    Span,
    Value,
    Variable,
    as_value,
    branches,
    copysign,
    fail,
    first_lanes,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    select,
    split_index,
    sqrt,
    subroutine,
    target,
    tasks,
    when,
)
from evenflame._codegen.targets import Target
from evenflame._kernels.factorizations.condensed import Band
from evenflame._kernels.factorizations.rows import EPSILON, first_largest
from evenflame._kernels.factorizations.storage import Stack

_MOST_SWEEPS = 100
_LOGGED_SWEEPS = 32
_NEGLIGIBLE = 1e-70
"""Relative to the largest element. The product of two squares of this does not underflow."""


def strip_width(chosen: Target) -> int:
    return 4 * chosen.lanes(F64)


def scratch_size(size: int, strips: int, bases: int, chosen: Target) -> int:
    """The elements that a task of `iterate` needs, to rotate `strips` strips of each basis."""
    return 3 * size + bases * (size * strips * strip_width(chosen) + 2 * _LOGGED_SWEEPS * (size + 1))


@subroutine
def _replay(log: Pointer, length: Value, strips: Pointer, count: Value, size: Value) -> None:
    """In the log, a sweep is its first and last rows, and then a cosine and a sine for each pair of neighbours."""
    lanes, width = target().lanes(F64), strip_width(target())
    spans = [Span(at, lanes) for at in range(0, width, lanes)]
    for strip in loop(count):
        rows, at = strips + strip * size * width, Variable(0)
        with repeat_while(lambda: at.value < length):  # noqa: B023
            first, last = log.cast(I64)[at.value], log.cast(I64)[at.value + 1]
            rotations = log + (at.value + 2 - 2 * first)
            carried = [Variable(rows[span + first * width]) for span in spans]
            for k in loop(first, last):
                cosine, sine, row = rotations[2 * k], rotations[2 * k + 1], rows + k * width
                for span, upper in zip(spans, carried, strict=True):
                    lower = row[span + width]
                    row[span] = fma(cosine, upper.value, sine * lower)
                    upper.value = fma(-sine, upper.value, cosine * lower)
            for span, upper in zip(spans, carried, strict=True):
                rows[span + last * width] = upper.value
            at.value += 2 * (last - first + 1)


class _Basis:
    """Some strips of the columns of a matrix that starts as the identity, and the rotations that they still await."""

    def __init__(self, strips: Pointer, log: Pointer, first: Value, count: Value, size: Value) -> None:
        self.strips, self.log, self.first, self.count, self.size = strips, log, first, count, size
        self.logged, self.width = Variable(0), strip_width(target())
        for strip in loop(count):
            for row in loop(size):
                columns = Span((first + strip) * self.width, self.width).indices
                strips[self._place(strip, row)] = (columns == row).to(F64)

    def _place(self, strip: Value, row: Value) -> Span:
        return Span((strip * self.size + row) * self.width, self.width)

    def flush(self) -> None:
        _replay(self.log, self.logged.value, self.strips, self.count, self.size)
        self.logged.value = 0

    def log_sweep(self, first: Value, last: Value) -> Pointer:
        """Return the array whose elements `2 * k` and `2 * k + 1` take the rotation of rows k and k + 1."""
        with when(self.logged.value > 2 * (_LOGGED_SWEEPS - 1) * (self.size + 1)):
            self.flush()
        entry = self.log + self.logged.value
        entry.cast(I64)[0], entry.cast(I64)[1] = first, last
        self.logged.value += 2 * (last - first + 1)
        return entry + (2 - 2 * first)

    def write_row(self, row: Value, sign: Value, out: Pointer) -> None:
        for strip in loop(self.count):
            start = (self.first + strip) * self.width
            span = Span(start, self.width, first_lanes(self.size - start, self.width))
            out[span] = fma(self.strips[self._place(strip, row)], sign, 0)


class _Rotation(NamedTuple):
    cosine: Value
    sine: Value
    length: Value

    @staticmethod
    def onto_first(x: Value, y: Value) -> _Rotation:
        square = fma(x, x, y * y)
        length, vanishes = sqrt(square), square < 1e-290
        return _Rotation(select(vanishes, 1, x / length), select(vanishes, 0, y / length), select(vanishes, x, length))

    def log(self, rotations: Pointer | None, k: Value) -> None:
        if rotations:
            rotations[2 * k], rotations[2 * k + 1] = self.cosine, self.sine


def _wilkinson_shift(above: Value, coupling: Value, corner: Value) -> Value:
    """Of the eigenvalues of a symmetric 2 x 2 matrix, the one nearer to its last element."""
    gap = 0.5 * (above - corner)
    divisor = gap + copysign(sqrt(fma(gap, gap, coupling * coupling)), gap)
    return select(divisor == 0, corner, corner - coupling * (coupling / divisor))


def _tridiagonal_sweep(d: Pointer, e: Pointer, first: Value, last: Value, logs: Sequence[Any]) -> None:
    x, bulge = Variable(d[first] - _wilkinson_shift(d[last - 1], e[last - 1], d[last])), Variable(e[first])
    for k in loop(first, last):
        c, s, length = rotation = _Rotation.onto_first(x.value, bulge.value)
        rotation.log(logs[0], k)
        with when(k > first):
            e[k - 1] = length
        mixed = fma(s, d[k + 1] - d[k], 2 * c * e[k])
        d[k], d[k + 1] = fma(s, mixed, d[k]), fma(-s, mixed, d[k + 1])
        e[k] = x.value = fma(c, mixed, -e[k])
        with when(k + 1 < last):
            bulge.value, e[k + 1] = s * e[k + 1], c * e[k + 1]


def _shifted_sweep(d: Pointer, e: Pointer, first: Value, last: Value, shift: Value, logs: Sequence[Any]) -> None:
    """Golub and Kahan's step: rotations of columns and of rows, in turn, chase a bulge down the band."""
    x, bulge = Variable(fma(d[first], d[first], -shift)), Variable(d[first] * e[first])
    diagonal, beside = Variable(d[first]), Variable(e[first])
    for k in loop(first, last):
        c, s, length = of_columns = _Rotation.onto_first(x.value, bulge.value)
        with when(k > first):
            e[k - 1] = length
        mixed, lower = fma(c, beside.value, -s * diagonal.value), c * d[k + 1]
        c, s, d[k] = of_rows = _Rotation.onto_first(fma(c, diagonal.value, s * beside.value), s * d[k + 1])
        x.value, diagonal.value = fma(c, mixed, s * lower), fma(c, lower, -s * mixed)
        following = select(k + 1 < last, e[k + 1], 0)
        bulge.value, beside.value = s * following, c * following
        of_rows.log(logs[0], k)
        of_columns.log(logs[1], k)
    d[last], e[last - 1] = diagonal.value, x.value


def _unshifted_sweep(d: Pointer, e: Pointer, first: Value, last: Value, logs: Sequence[Any]) -> None:
    """Demmel and Kahan's step, which subtracts nothing. It moves a zero on the diagonal to the end at once."""
    column_cosine, row_cosine, row_sine = Variable(1.0), Variable(1.0), Variable(0.0)
    for k in loop(first, last):
        of_columns = _Rotation.onto_first(d[k] * column_cosine.value, e[k])
        with when(k > first):
            e[k - 1] = row_sine.value * of_columns.length
        of_rows = _Rotation.onto_first(row_cosine.value * of_columns.length, d[k + 1] * of_columns.sine)
        column_cosine.value = of_columns.cosine
        row_cosine.value, row_sine.value, d[k] = of_rows
        of_rows.log(logs[0], k)
        of_columns.log(logs[1], k)
    corner = d[last] * column_cosine.value
    d[last], e[last - 1] = corner * row_cosine.value, corner * row_sine.value


def _bidiagonal_sweep(d: Pointer, e: Pointer, first: Value, last: Value, logs: Sequence[Any]) -> None:
    smallest, largest = Variable(abs(d[last])), Variable(abs(d[last]))
    for k in loop(first, last):
        smallest.value = minimum(abs(d[k]), smallest.value)
        largest.value = maximum(maximum(abs(d[k]), abs(e[k])), largest.value)
    a, b, c = d[last - 1], e[last - 1], d[last]
    shift = _wilkinson_shift(a * a, a * b, fma(b, b, c * c))
    is_lost = (smallest.value <= EPSILON * largest.value) | (shift <= EPSILON * d[first] * d[first])
    for unshifted in branches(is_lost):
        if unshifted:
            _unshifted_sweep(d, e, first, last, logs)
        else:
            _shifted_sweep(d, e, first, last, shift, logs)


def _diagonalize(d: Pointer, e: Pointer, bases: Sequence[_Basis], size: Value, member: Value, singular: bool) -> None:
    def is_coupled(k: Value) -> Value:
        at = select(k < 0, 0, k)
        return (k >= 0) & (abs(e[at]) > EPSILON * (abs(d[at]) + abs(d[at + 1])) + _NEGLIGIBLE)

    last, first, steps = Variable(size - 1), Variable(0), Variable(0)
    with repeat_while(lambda: last.value > 0):
        first.value = last.value
        with repeat_while(lambda: is_coupled(first.value - 1)):
            first.value -= 1
        with when(first.value > 0):
            e[first.value - 1] = 0
        with when(first.value < last.value):
            logs = [*(basis.log_sweep(first.value, last.value) for basis in bases), None, None]
            (_bidiagonal_sweep if singular else _tridiagonal_sweep)(d, e, first.value, last.value, logs)
        last.value = select(first.value == last.value, last.value - 1, last.value)
        steps.value += 1
        with when(steps.value > _MOST_SWEEPS * size):
            fail(member)
    for basis in bases:
        basis.flush()


@kernel
def iterate(
    bands: Band, values: Pointer, vectors: Sequence[Stack], size: Value, shares: Value, strips: Value, *, singular: bool
) -> None:
    """Ascending eigenvalues, or descending singular values, and their vectors as rows if there is room for them.

    Each matrix has `shares` tasks, with `strips` strips each. Singular vectors are the left ones and the right ones.
    """
    room = size * strips * strip_width(target())
    logs, log_size = scratch(F64) + len(vectors) * room, 2 * _LOGGED_SWEEPS * (size + 1)
    d, e, keys = (logs + (len(vectors) * log_size + at * size) for at in range(3))
    for task in tasks():
        member, share = split_index(task, shares)
        band = bands.member(member, size)
        for k in loop(size):
            d[k], e[k] = band.diagonal[k], select(k + 1 < size, band.beside[k], 0)
        bases = [
            _Basis(scratch(F64) + at * room, logs + at * log_size, share * strips, strips, size)
            for at in range(len(vectors))
        ]
        _diagonalize(d, e, bases, size, member, singular)
        for k in loop(size):
            keys[k] = abs(d[k]) if singular else -d[k]
        for place in loop(size):
            k = first_largest(keys, as_value(0), size)
            keys[k] = float("-inf")
            with when(share == 0):
                values[member * size + place] = fma(abs(d[k]) if singular else d[k], band.scales[0], 0)
            for at, (basis, out) in enumerate(zip(bases, vectors, strict=True)):
                sign = copysign(1.0, d[k]) if at else d[k].like(1)
                basis.write_row(k, sign, out.member(member).at(place).data)
