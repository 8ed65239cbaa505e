"""Reductions by reflections: of a symmetric matrix to a tridiagonal one, and of a square one to a bidiagonal one.

Each step must read all that is left of the matrix, so memory sets the pace. A step's update is therefore put off, and
made during the next step's pass. Passes take whole vectors of several rows: the matrix is padded with zeros, and the
factors are zero for the rows and columns that are finished.

Both kernels divide the matrix by a power of two, which they report, and fail if it is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F64,
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    fail,
    fma,
    kernel,
    loop,
    scratch,
    select,
    spans,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.factorizations.householder import make_reflector
from evenflame._kernels.factorizations.rows import LANES, across_lanes, divide, dot, magnitude, subtract_multiple
from evenflame._kernels.factorizations.storage import Stack
from evenflame._kernels.matrices import Matrix

ROWS_AT_ONCE = 4
SCRATCH_ROWS = 4
_UNDERFLOWING = 1e-140


class Band(NamedTuple):
    """A kernel argument: for each matrix, its diagonal, the one beside that, and the scale of both."""

    diagonal: Any
    beside: Any
    scales: Any

    def member(self, index: Value, size: Value) -> Band:
        return Band(self.diagonal + index * size, self.beside + index * size, self.scales + index)


def _normalize(matrix: Matrix, size: Value, task: Value) -> Value:
    scale = magnitude(matrix.data, size * matrix.row_stride)
    with when(scale == math.inf):
        fail(task)
    divide(matrix.data, scale, size * matrix.row_stride)
    return scale


def _cleared_vectors(length: Value) -> list[Pointer]:
    for start in loop(0, SCRATCH_ROWS * length, LANES):
        scratch(F64)[Span(start, LANES)] = 0
    return [scratch(F64) + at * length for at in range(SCRATCH_ROWS)]


@subroutine
def _spell_out(packed: Pointer, first: Value, size: Value, out: Pointer) -> None:
    """Write a reflector's whole vector, which is 1 at `first` and zero before it."""
    for span in spans(size, lanes=LANES):
        out[span] = select(span.indices > first, packed[span], (span.indices == first).to(F64))


@subroutine
def _symmetric_pass(matrix: Matrix, vectors: Sequence[Pointer], first: Value, size: Value) -> None:
    """`matrix -= outer(v, w) + outer(w, v)`, then `y += matrix @ u`, on the upper triangle of 8 x 8 squares."""
    v, w, u, y = vectors
    for top in loop(first & -ROWS_AT_ONCE, size, ROWS_AT_ONCE):
        rows = [matrix.at(top + at).data for at in range(ROWS_AT_ONCE)]
        factors = [(v[top + at], w[top + at], u[top + at]) for at in range(ROWS_AT_ONCE)]
        dots = [Variable(constant(0, F64, LANES)) for _ in rows]

        def update(span: Span) -> Value:
            mirrored, of_v, of_w, of_u = y[span], v[span], w[span], u[span]
            for row, (own_v, own_w, own_u), total in zip(rows, factors, dots, strict=True):  # noqa: B023
                row[span] = new = fma(-own_v, of_w, fma(-own_w, of_v, row[span]))
                total.value = fma(new, of_u, total.value)
                mirrored = fma(new, own_u, mirrored)
            return mirrored

        # The square on the diagonal is stored whole, so it does not stand for its mirror image too.
        update(Span(top & -LANES, LANES))
        for start in loop((top & -LANES) + LANES, size, LANES):
            y[Span(start, LANES)] = update(Span(start, LANES))
        for at, total in enumerate(dots):
            y[top + at] += across_lanes(total.value)


def _keep_upper_triangle(matrix: Matrix, size: Value) -> None:
    """Only the squares on the diagonal are read below it, so the rest is cleared."""
    for row in loop(size):
        for start in loop(0, row & -LANES, LANES):
            matrix.at(row).data[Span(start, LANES)] = 0
        for column in loop(row & -LANES, row):
            matrix.at(row, column).data[0] = matrix.at(column, row).data[0]


@kernel
def tridiagonalize(matrices: Stack, taus: Pointer, bands: Band, size: Value) -> None:
    """It reads the upper triangle. Row k keeps reflector k, which acts on the columns after k."""
    for task in tasks():
        matrix, band = matrices.member(task), bands.member(task, size)
        _keep_upper_triangle(matrix, size)
        band.scales[0] = _normalize(matrix, size, task)
        v, w, u, y = vectors = _cleared_vectors(matrix.row_stride)
        for k in loop(size):
            row, rest, tau = matrix.at(k).data, size - k - 1, taus + (task * (size - 1) + k)
            for span in spans(k, size, lanes=LANES):
                row[span] = fma(-v[k], w[span], fma(-w[k], v[span], row[span]))
            band.diagonal[k], v[k], w[k] = row[k], 0, 0
            with when(rest > 0):
                make_reflector(row + k + 1, tau, rest)
                band.beside[k] = row[k + 1]
                _spell_out(row, k + 1, size, u)
                _symmetric_pass(matrix, vectors, k + 1, size)
                for span in spans(size, lanes=LANES):
                    v[span], w[span], y[span] = u[span], select(span.indices > k, tau[0] * y[span], 0), 0
                subtract_multiple(w, 0.5 * tau[0] * dot(w, v, size), v, size)


@subroutine
def _square_pass(matrix: Matrix, vectors: Sequence[Pointer], x: Pointer, k: Value, tau: Value, size: Value) -> None:
    """For the rows after k: subtract `outer(v, w)`, reflect by `u`, and put column k in `x`.

    `y` gains each of those rows but the first, times its `x`: all that the next reflector's `w` needs of them.
    """
    v, w, u, y = vectors
    for top in loop((k + 1) & -ROWS_AT_ONCE, size, ROWS_AT_ONCE):
        rows = [matrix.at(top + at).data for at in range(ROWS_AT_ONCE)]
        factors = [v[top + at] for at in range(ROWS_AT_ONCE)]
        dots = [Variable(constant(0, F64, LANES)) for _ in rows]
        for start in loop(k & -LANES, size, LANES):
            span = Span(start, LANES)
            of_w, of_u = w[span], u[span]
            for row, factor, total in zip(rows, factors, dots, strict=True):
                row[span] = new = fma(-factor, of_w, row[span])
                total.value = fma(new, of_u, total.value)
        amounts, weights = [], []
        for at, (row, total) in enumerate(zip(rows, dots, strict=True)):
            amounts.append(select(top + at > k, tau * across_lanes(total.value), 0))
            element = row[k] - amounts[-1]
            x[top + at] = element = select(abs(element) < _UNDERFLOWING, 0, element)
            weights.append(select(top + at > k + 1, element, 0))
        for start in loop(k & -LANES, size, LANES):
            span = Span(start, LANES)
            combined, of_u = y[span], u[span]
            for row, amount, weight in zip(rows, amounts, weights, strict=True):
                row[span] = new = fma(-amount, of_u, row[span])
                combined = fma(weight, new, combined)
            y[span] = combined


@kernel
def bidiagonalize(matrices: Stack, others: Stack, taus: Pointer, other_taus: Pointer, bands: Band, size: Value) -> None:
    """Row k of `matrices` keeps the reflector of the columns from k, and that of `others` the one of later rows."""
    for task in tasks():
        matrix, band = matrices.member(task), bands.member(task, size)
        band.scales[0] = _normalize(matrix, size, task)
        v, w, u, y = vectors = _cleared_vectors(matrix.row_stride)
        for k in loop(size):
            row, x, rest = matrix.at(k).data, others.member(task).at(k).data, size - k - 1
            tau, other_tau = taus + (task * size + k), other_taus + (task * (size - 1) + k)
            subtract_multiple(row + k, v[k], w + k, size - k)
            make_reflector(row + k, tau, size - k)
            band.diagonal[k], v[k] = row[k], 0
            with when(rest > 0):
                _spell_out(row, k, size, u)
                _square_pass(matrix, vectors, x, k, tau[0], size)
                head = x[k + 1]
                make_reflector(x + k + 1, other_tau, rest)
                band.beside[k] = x[k + 1]
                # This is what `make_reflector` divided the rest of `x` by.
                inverse = select(other_tau[0] == 0, 0, 1 / (head - x[k + 1]))
                for span in spans(size, lanes=LANES):
                    combined = other_tau[0] * fma(y[span], inverse, matrix.at(k + 1).data[span])
                    w[span], y[span] = select(span.indices > k, combined, 0), 0
                _spell_out(x, k + 1, size, v)
