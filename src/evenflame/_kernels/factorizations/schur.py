"""Eigenvalues and eigenvectors of general matrices, by the QR iteration (Golub and Van Loan, chapter 7).

A matrix is balanced, brought to Hessenberg form, and then to a triangle. A real one stays real until only blocks of
size 2 are left, so its eigenvalues are exactly real or exactly conjugate.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from evenflame._codegen.builder import (
    F64,
    I64,
    Pointer,
    Value,
    Variable,
    branches,
    constant,
    copysign,
    fail,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    select,
    spans,
    sqrt,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.factorizations.complex_rows import Complex, Planes, mix
from evenflame._kernels.factorizations.householder import make_reflector, reflect
from evenflame._kernels.factorizations.rows import EPSILON, LANES, divide, subtract_multiple
from evenflame._kernels.matrices import Matrix

_MOST_STEPS_PER_VALUE = 300
_STEPS_BEFORE_ODD_SHIFT = 10
"""The usual shifts can cycle, as for a permutation matrix. An arbitrary one now and then breaks the cycle."""
_NEGLIGIBLE = 1e-280
_ABOUT_TO_OVERFLOW = 1e100


def row_stride(size: int) -> int:
    """An odd number of cache lines, so that the elements of a column fall in different sets of the cache."""
    return (-(-size // LANES) | 1) * LANES


def scratch_size(size: int) -> int:
    return (4 * size + 4) * row_stride(size) * F64.size


class _Problem(NamedTuple):
    """The matrix is `basis^T h conj(basis)` throughout. Without `vectors`, only the diagonal blocks are kept right."""

    h: Planes
    basis: Planes
    size: Value
    stride: Value
    vectors: bool

    def at(self, row: Value, column: Value) -> Complex:
        return self.h[row * self.stride + column]

    def put(self, row: Value, column: Value, value: Complex) -> None:
        self.h[row * self.stride + column] = value


def _zero() -> Complex:
    return Complex(constant(0, F64), constant(0, F64))


def _balance(p: _Problem, scales: Pointer) -> None:
    """Scale each row and column by opposite powers of two until they are alike in size, which makes errors smaller."""
    for k in loop(p.size):
        scales[k] = 1
    changes = Variable(1)
    with repeat_while(lambda: changes.value > 0):
        changes.value = 0
        for k in loop(p.size):
            row, column = Variable(constant(0, F64)), Variable(constant(0, F64))
            for other in loop(p.size):
                row.value += p.at(k, other).size()
                column.value += p.at(other, k).size()
            factor = (sqrt(2 * row.value / column.value).bits_as(I64) & 0x7FF << 52).bits_as(F64)
            gains = column.value * factor + row.value / factor < 0.95 * (column.value + row.value)
            with when(gains & (abs(scales[k] * factor) < 1e100) & (abs(scales[k] * factor) > 1e-100)):
                changes.value, scales[k] = 1, scales[k] * factor
                for other in loop(p.size):
                    p.put(k, other, p.at(k, other).scaled(1 / factor))
                    p.put(other, k, p.at(other, k).scaled(factor))


@subroutine
def _reflect_columns(
    rows: Pointer, count: Value, stride: Value, v: Pointer, tau: Value, width: Value, w: Pointer
) -> None:
    for column in loop(width):
        w[column] = 0
    for row in loop(count):
        subtract_multiple(w, -v[row], rows + row * stride, width)
    for row in loop(count):
        subtract_multiple(rows + row * stride, tau * v[row], w, width)


def _real_hessenberg(p: _Problem, v: Pointer, w: Pointer) -> None:
    h, stride = p.h.real, p.stride
    for k in loop(p.size - 2):
        below, length = h + (k + 1) * stride + k, p.size - k - 1
        for row in loop(length):
            v[row], below[row * stride] = below[row * stride], 0
        make_reflector(v, w, length)
        tau, below[0], v[0] = w[0], v[0], 1
        reflect(Matrix(h + k + 1, stride, constant(1, I64)), p.size, v, tau, length)
        _reflect_columns(below + 1, length, stride, v, tau, length, w)
        if p.vectors:
            _reflect_columns(p.basis.real + (k + 1) * stride, length, stride, v, tau, p.size, w)


def _reflect_three(p: _Problem, k: Value, first: Value, last: Value, x: Value, y: Value, z: Value) -> None:
    """Reflect rows and columns `k` to `k + 2` so that `(x, y, z)` has only a first element. `z` is 0 at the end."""
    scale, h, stride = abs(x) + abs(y) + abs(z), p.h.real, p.stride
    with when((y != 0) | (z != 0)):
        x, y, z = x / scale, y / scale, z / scale
        length = copysign(sqrt(fma(x, x, fma(y, y, z * z))), x)
        tau, second, third = (x + length) / length, y / (x + length), z / (x + length)
        # With two rows left, the third is taken to be the second. It gains nothing, and is written first.
        far = select(k < last - 1, 2, 1)

        def reflected(a: Value, b: Value, c: Value) -> tuple[Value, Value, Value]:
            amount = tau * fma(third, c, fma(second, b, a))
            return fma(-amount, third, c), fma(-amount, second, b), a - amount

        def on_rows(rows: Pointer, start: Value | int, stop: Value) -> None:
            b, c = rows + stride, rows + far * stride
            for span in spans(start, stop, lanes=LANES):
                c[span], b[span], rows[span] = reflected(rows[span], b[span], c[span])

        on_rows(h + k * stride, maximum(k - 1, first), p.size if p.vectors else last + 1)
        with when(k > first):
            h[(k + 1) * stride + k - 1] = h[(k + far) * stride + k - 1] = 0
        for row in loop(0 if p.vectors else first, minimum(k + 3, last) + 1):
            line = h + row * stride + k
            line[far], line[1], line[0] = reflected(line[0], line[1], line[far])
        if p.vectors:
            on_rows(p.basis.real + k * stride, 0, p.size)


def _francis_step(p: _Problem, first: Value, last: Value, is_odd: Value) -> None:
    """Two QR steps in one, shifted by the eigenvalues of the last block of size 2, in real arithmetic."""

    def h(row: Value, column: Value) -> Value:
        return p.h.real[row * p.stride + column]

    nudge = abs(h(last, last - 1)) + abs(h(last - 1, last - 2))
    a, d = (select(is_odd, h(last, last) + 0.75 * nudge, h(at, at)) for at in (last - 1, last))
    b, c = select(is_odd, -0.4375 * nudge, h(last - 1, last)), select(is_odd, nudge, h(last, last - 1))
    corner, below = h(first, first), h(first + 1, first)
    scale = abs(corner - a) + abs(corner - d) + abs(below) + abs(c)
    x = Variable((corner - a) / scale * (corner - d) - c / scale * b + below / scale * h(first, first + 1))
    y = Variable(below / scale * (corner - a + (h(first + 1, first + 1) - d)))
    z = Variable(below / scale * h(first + 2, first + 1))
    for k in loop(first, last):
        _reflect_three(p, k, first, last, x.value, y.value, z.value)
        x.value, y.value = h(k + 1, k), h(minimum(k + 2, last), k)
        z.value = select(k + 3 <= last, h(minimum(k + 3, last), k), 0)


def _rotate(p: _Problem, k: Value, x: Complex, y: Complex) -> None:
    """Rotate rows and columns `k` and `k + 1` so that `(x, y)` has only a first element."""
    with when(y.size() != 0):
        scale = x.size() + y.size()
        x, y = x.divided(scale), y.divided(scale)
        length = sqrt(x.square_size() + y.square_size())
        c, s = x.divided(length), y.divided(length)
        mix(*p.h.moved(k * p.stride), p.stride, constant(1, I64), p.size, *c.conjugate(), *s.conjugate())
        mix(*p.h.moved(k), constant(1, I64), p.stride, p.size, *c, *s)
        if p.vectors:
            mix(*p.basis.moved(k * p.stride), p.stride, constant(1, I64), p.size, *c, *s)


def _eliminate(p: _Problem, row: Value, column: Value) -> None:
    _rotate(p, row - 1, p.at(row - 1, column), p.at(row, column))
    p.put(row, column, _zero())


def _complex_hessenberg(p: _Problem) -> None:
    for column in loop(p.size - 2):
        for count in loop(p.size - 2 - column):
            _eliminate(p, p.size - 1 - count, column)


def _block_values(p: _Problem, k: Value) -> tuple[Complex, Complex, Complex]:
    """The eigenvalues of the block of size 2 at `k`, each nearest its diagonal element, and the first less the last."""
    a, b, c, d = p.at(k, k), p.at(k, k + 1), p.at(k + 1, k), p.at(k + 1, k + 1)
    half_gap, mean = a.minus(d).scaled(0.5), a.plus(d).scaled(0.5)
    scale = half_gap.size() + b.size() + c.size()
    gap = half_gap.divided(scale)
    root = gap.times(gap).plus(b.divided(scale).times(c.divided(scale))).root()
    root = root.scaled(select(gap.conjugate().times(root).real < 0, -scale, scale))
    return mean.plus(root), mean.minus(root), half_gap.plus(root)


def _complex_step(p: _Problem, first: Value, last: Value, is_odd: Value) -> None:
    shift = _block_values(p, last - 1)[1]
    shift = Complex(shift.real + select(is_odd, 0.75 * p.at(last, last - 1).size(), 0), shift.imag)
    _rotate(p, first, p.at(first, first).minus(shift), p.at(first + 1, first))
    for row in loop(first + 2, last + 1):
        _eliminate(p, row, row - 2)


def _iterate(p: _Problem, is_real: bool, task: Value) -> None:
    """Take QR steps until the diagonal has only blocks of size 1 and 2."""

    def is_coupled(k: Value) -> Value:
        above = maximum(k - 1, 0)
        beside = p.at(above, above).size() + p.at(k, k).size()
        return (k > 0) & (p.at(k, above).size() > EPSILON * select(beside == 0, 1, beside) + _NEGLIGIBLE)

    last, first, steps = Variable(p.size - 1), Variable(0), Variable(0)
    with repeat_while(lambda: last.value > 0):
        first.value = last.value
        with repeat_while(lambda: is_coupled(first.value)):
            first.value -= 1
        with when(first.value > 0):
            p.put(first.value, first.value - 1, _zero())
        for is_small in branches(last.value - first.value < 2):
            if is_small:
                last.value, steps.value = first.value - 1, 0
                continue
            steps.value += 1
            with when(steps.value > _MOST_STEPS_PER_VALUE):
                fail(task)
            step = _francis_step if is_real else _complex_step
            step(p, first.value, last.value, steps.value % _STEPS_BEFORE_ODD_SHIFT == 0)


def _split_blocks(p: _Problem) -> None:
    for k in loop(p.size - 1):
        with when(p.at(k + 1, k).size() != 0):
            upper, lower, difference = _block_values(p, k)
            if p.vectors:
                _rotate(p, k, difference, p.at(k + 1, k))
            p.put(k, k, upper)
            p.put(k + 1, k + 1, lower)


def _solve_triangle(p: _Problem, k: Value, x: Planes) -> None:
    """The triangle's eigenvector that ends at element `k`."""
    value = p.at(k, k)
    least = maximum(2 * EPSILON * value.size(), 1e-150)
    x[k] = Complex(constant(1, F64), constant(0, F64))
    for count in loop(1, k + 1):
        row = k - count
        total = p.h.moved(row * p.stride + row + 1).dot(x.moved(row + 1), count)
        gap = value.minus(p.at(row, row))
        # Equal eigenvalues are moved apart by a rounding error.
        x[row] = total.over(Complex(select(gap.size() < least, least, gap.real), gap.imag))
        with when((size := x[row].size()) > _ABOUT_TO_OVERFLOW):
            for plane in x.moved(row):
                divide(plane, size, count + 1)


def _normalize(v: Planes, size: Value) -> None:
    """Give it length 1, and make its largest element real and positive."""
    scale = v.magnitude(size)
    best = Variable(0)
    for at in loop(size):
        is_larger = v[at].divided(scale).square_size() > v[best.value].divided(scale).square_size()
        best.value = select(is_larger, at, best.value)
    largest, total = v[best.value], Variable(constant(0, F64))
    for at in loop(size):
        v[at] = v[at].over(largest)
        total.value += v[at].square_size()
    v.imag[best.value] = 0
    for plane in v:
        divide(plane, sqrt(total.value), size)


def _find_vectors(p: _Problem, out: Planes, x: Planes, scales: Pointer, is_real: bool) -> None:
    for k in loop(p.size):
        v = out.moved(k * p.size)
        _solve_triangle(p, k, x)
        for at in loop(p.size):
            v[at] = _zero()
        for row in loop(k + 1):
            v.add_multiple(x[row], p.basis.moved(row * p.stride), p.size)
        for at in loop(p.size):
            v[at] = v[at].scaled(scales[at])
            if is_real:
                v.imag[at] = select(p.at(k, k).imag == 0, 0, v.imag[at])
        _normalize(v, p.size)
        if is_real:
            with when(p.at(k, k).imag < 0):
                for at in loop(p.size):
                    v[at] = v[at - p.size].conjugate()


@kernel
def eig(
    real: Pointer,
    imag: Pointer,
    values_real: Pointer,
    values_imag: Pointer,
    out_real: Pointer,
    out_imag: Pointer,
    size: Value,
    stride: Value,
    *,
    is_real: bool,
    vectors: bool,
) -> None:
    """Each row of `out` is an eigenvector. It fails on a matrix that is not finite."""
    matrices, values, out = Planes(real, imag), Planes(values_real, values_imag), Planes(out_real, out_imag)
    plane, memory = size * stride, scratch(F64)
    h, basis = Planes(memory, memory + plane), Planes(memory + 2 * plane, memory + 3 * plane)
    spare, scales = Planes(memory + 4 * plane, memory + 4 * plane + stride), memory + 4 * plane + 2 * stride
    p = _Problem(h, basis, size, stride, vectors)
    for task in tasks():
        matrix = matrices.moved(task * size * size)
        scale = matrix.magnitude(size * size)
        with when(scale == math.inf):
            fail(task)
        for row in loop(size):
            for column in loop(size):
                element = matrix[row * size + column].divided(scale)
                p.put(row, column, Complex(element.real, constant(0, F64)) if is_real else element)
                if vectors:
                    basis[row * stride + column] = Complex((row == column).to(F64), constant(0, F64))
        _balance(p, scales)
        if is_real:
            _real_hessenberg(p, *spare)
        else:
            _complex_hessenberg(p)
        _iterate(p, is_real, task)
        _split_blocks(p)
        for k in loop(size):
            values[task * size + k] = p.at(k, k).scaled(scale)
        if vectors:
            _find_vectors(p, out.moved(task * size * size), spare, scales, is_real)
