"""Eigenvalues of symmetric matrices, and singular values. Both fail on a matrix that is not finite."""

from __future__ import annotations

import math

from evenflame._codegen.builder import (
    F64,
    Pointer,
    Value,
    Variable,
    copysign,
    fail,
    fma,
    kernel,
    loop,
    repeat_while,
    scratch,
    select,
    sqrt,
    tasks,
    when,
)
from evenflame._kernels.factorizations.householder import decompose, make_reflector, reflect
from evenflame._kernels.factorizations.rows import (
    EPSILON,
    divide,
    dot,
    first_largest,
    magnitude,
    rotate,
    set_identity,
    subtract_multiple,
    swap,
)

_MOST_SWEEPS = 100
_NEGLIGIBLE = 1e-70
"""Relative to the largest element. The product of two squares of this does not underflow."""


def _normalize(matrix: Pointer, length: Value, task: Value) -> Value:
    scale = magnitude(matrix, length)
    with when(scale == math.inf):
        fail(task)
    divide(matrix, scale, length)
    return scale


def _tridiagonalize(matrix: Pointer, basis: Pointer, taus: Pointer, w: Pointer, size: Value) -> None:
    """The diagonal and the one above it become T, where the matrix was `basis^T T basis`."""
    for k in loop(size - 1):
        v, length = matrix + k * size + k + 1, size - k - 1
        make_reflector(v, taus + k, length)
        kept, v[0] = v[0], 1
        for row in loop(length):
            w[row] = taus[k] * dot(v + (row + 1) * size, v, length)
        subtract_multiple(w, 0.5 * taus[k] * dot(w, v, length), v, length)
        for row in loop(length):
            subtract_multiple(v + (row + 1) * size, v[row], w, length)
            subtract_multiple(v + (row + 1) * size, w[row], v, length)
        v[0] = kept
    set_identity(basis, size, size)
    for length in loop(1, size):
        k = size - 1 - length
        reflect(basis + (k + 1) * (size + 1), length, size, matrix + k * size + k + 1, taus[k], length)


def _chase_bulge(d: Pointer, e: Pointer, basis: Pointer, first: Value, last: Value, size: Value) -> None:
    """One implicit QR step, with Wilkinson's shift, on rows `first` to `last` of a tridiagonal matrix."""
    gap, coupling = 0.5 * (d[last - 1] - d[last]), e[last - 1]
    shift = d[last] - coupling * coupling / (gap + copysign(sqrt(fma(gap, gap, coupling * coupling)), gap))
    x, bulge = Variable(d[first] - shift), Variable(e[first])
    for k in loop(first, last):
        length = sqrt(fma(x.value, x.value, bulge.value * bulge.value))
        c, s = select(length == 0, 1, x.value / length), select(length == 0, 0, -bulge.value / length)
        with when(k > first):
            e[k - 1] = length
        mixed = fma(s, d[k] - d[k + 1], 2 * c * e[k])
        d[k], d[k + 1] = fma(-s, mixed, d[k]), fma(s, mixed, d[k + 1])
        e[k] = x.value = fma(c, mixed, -e[k])
        with when(k + 1 < last):
            bulge.value, e[k + 1] = -s * e[k + 1], c * e[k + 1]
        rotate(basis + k * size, basis + (k + 1) * size, c, s, size)


def _sort_descending(values: Pointer, count: Value, *companions: tuple[Pointer, Value]) -> None:
    for at in loop(count):
        best = first_largest(values, at, count)
        values[at], values[best] = values[best], values[at]
        for rows, length in companions:
            swap(rows + at * length, rows + best * length, length)


def _diagonalize(d: Pointer, e: Pointer, basis: Pointer, size: Value, task: Value) -> None:
    def is_coupled(k: Value) -> Value:
        at = select(k < 0, 0, k)
        return (k >= 0) & (abs(e[at]) > EPSILON * (abs(d[at]) + abs(d[at + 1])) + _NEGLIGIBLE)

    last, first, steps = Variable(size - 1), Variable(0), Variable(0)
    with repeat_while(lambda: last.value > 0):
        first.value = last.value
        with repeat_while(lambda: is_coupled(first.value - 1)):
            first.value -= 1
        with when(first.value < last.value):
            _chase_bulge(d, e, basis, first.value, last.value, size)
        last.value = select(first.value == last.value, last.value - 1, last.value)
        steps.value += 1
        with when(steps.value > _MOST_SWEEPS * size):
            fail(task)


@kernel
def eigh(matrices: Pointer, values: Pointer, bases: Pointer, size: Value) -> None:
    """Eigenvalues in ascending order, and eigenvectors as rows. Scratch: `2 size`."""
    for task in tasks():
        matrix, basis = matrices + task * size * size, bases + task * size * size
        d, e = values + task * size, scratch(F64)
        scale = _normalize(matrix, size * size, task)
        _tridiagonalize(matrix, basis, e, e + size, size)
        # Negated, so that the one sort serves.
        for k in loop(size):
            d[k] = -matrix[k * size + k]
        for k in loop(size - 1):
            e[k] = -matrix[k * size + k + 1]
        _diagonalize(d, e, basis, size, task)
        _sort_descending(d, size, (basis, size))
        for k in loop(size):
            d[k] = 0 - d[k] * scale


def _orthogonalize(square: Pointer, basis: Pointer, squares: Pointer, size: Value, rows: Value) -> None:
    """Jacobi's rotations of the rows of `square`, and of `basis` with them. `squares` gets their squared lengths."""
    has_moved, sweeps = Variable(True), Variable(0)
    tolerance = 4 * EPSILON * EPSILON * (size.to(F64) + 4)
    for at in loop(size):
        squares[at] = dot(square + at * size, square + at * size, size)
    with repeat_while(lambda: has_moved.value & (sweeps.value < _MOST_SWEEPS)):
        has_moved.value = False
        sweeps.value += 1
        for i in loop(size):
            for j in loop(i + 1, size):
                x, y = square + i * size, square + j * size
                overlap, a, b = dot(x, y, size), squares[i], squares[j]
                counts = (a > _NEGLIGIBLE * _NEGLIGIBLE) & (b > _NEGLIGIBLE * _NEGLIGIBLE)
                with when(counts & (overlap * overlap > tolerance * a * b)):
                    gap = 0.5 * (b - a)
                    tangent = overlap / (gap + copysign(sqrt(fma(gap, gap, overlap * overlap)), gap))
                    cosine = 1 / sqrt(fma(tangent, tangent, 1))
                    rotate(x, y, cosine, cosine * tangent, size)
                    rotate(basis + i * rows, basis + j * rows, cosine, cosine * tangent, rows)
                    squares[i], squares[j] = dot(x, x, size), dot(y, y, size)
                    has_moved.value = True


@kernel
def svd(
    matrices: Pointer, lefts: Pointer, values: Pointer, rights: Pointer, rows: Value, size: Value, count: Value
) -> None:
    """Of matrices with `size <= rows` columns, stored by column, as are the `count` left and the right vectors.

    Scratch: `size (size + 1)`.
    """
    for task in tasks():
        matrix, left = matrices + task * rows * size, lefts + task * count * rows
        singular, right = values + task * size, rights + task * size * size
        taus, square = scratch(F64), scratch(F64) + size
        scale = _normalize(matrix, rows * size, task)
        decompose(matrix, taus, left, rows, size, count)
        for i in loop(size):
            for j in loop(size):
                square[i * size + j] = select(j >= i, matrix[j * rows + i], 0)
        _orthogonalize(square, left, singular, size, rows)
        _sort_descending(singular, size, (square, size), (left, rows))
        # Unlike dividing by the lengths, this also finds vectors for singular values of zero.
        decompose(square, taus, right, size, size, size)
        for k in loop(size):
            singular[k] = sqrt(singular[k]) * scale
            divide(right + k * size, copysign(1.0, square[k * size + k]), size)
