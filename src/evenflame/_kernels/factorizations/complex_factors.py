"""Elimination and Householder reductions of complex matrices.

A matrix is stored one column after another, and a column is its real parts followed by its imaginary ones.
"""

from __future__ import annotations

from evenflame._codegen.builder import (
    F64,
    Pointer,
    Value,
    Variable,
    constant,
    copysign,
    kernel,
    loop,
    minimum,
    scratch,
    select,
    sqrt,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.factorizations.complex_rows import Complex, Planes
from evenflame._kernels.factorizations.rows import divide, dot


def _vector(start: Pointer, apart: Value | int) -> Planes:
    return Planes(start, start + apart)


def _number(real: float) -> Complex:
    return Complex(constant(real, F64), constant(0, F64))


@kernel
def lu(matrices: Pointer, pivots: Pointer, infos: Pointer, rows: Value, columns: Value) -> None:
    """As for real matrices. Pivots are compared by `|real| + |imag|`, as LAPACK's are."""
    for task in tasks():
        steps, matrix, info = minimum(rows, columns), matrices + task * 2 * rows * columns, Variable(0)
        for k in loop(steps):
            column, best = _vector(matrix + 2 * k * rows, rows), Variable(k)
            for row in loop(k + 1, rows):
                best.value = select(column[row].size() > column[best.value].size(), row, best.value)
            pivots[task * steps + k] = best.value + 1
            for part in loop(2 * columns):
                line = matrix + part * rows
                line[k], line[best.value] = line[best.value], line[k]
            pivot = column[k]
            info.value = select((info.value == 0) & (pivot.size() == 0), k + 1, info.value)
            with when(pivot.size() != 0):
                for row in loop(k + 1, rows):
                    column[row] = column[row].over(pivot)
                for later in loop(k + 1, columns):
                    other = _vector(matrix + 2 * later * rows, rows)
                    other.moved(k + 1).add_multiple(other[k].scaled(-1.0), column.moved(k + 1), rows - k - 1)
        infos[task] = info.value


@subroutine
def _make_reflector(start: Pointer, apart: Value, length: Value, tau: Pointer) -> None:
    """Find `H = I - tau v v^H` for which `H^H x` is a real number and then zeros.

    `x` becomes that number, and then the rest of `v`, whose first element is 1.
    """
    x = _vector(start, apart)
    scale = x.magnitude(length)
    for plane in x:
        divide(plane, scale, length)
    head, rest = x[0], dot(x.real + 1, x.real + 1, length - 1) + dot(x.imag + 1, x.imag + 1, length - 1)
    tau[0] = tau[1] = 0
    with when((rest != 0) | (head.imag != 0)):
        image = -copysign(sqrt(head.square_size() + rest), head.real)
        tau[0], tau[1] = (image - head.real) / image, -head.imag / image
        factor = _number(1).over(Complex(head.real - image, head.imag))
        for at in loop(1, length):
            x[at] = x[at].times(factor)
        x.real[0], x.imag[0] = image, 0
    x.real[0] = x.real[0] * scale


@subroutine
def _reflect_columns(corner: Pointer, rows: Value, count: Value, start: Pointer, length: Value, tau: Pointer) -> None:
    """Multiply `count` columns by `H^H`. The reflector at `start` is in the same matrix."""
    v = _vector(start + 1, rows)
    for at in loop(count):
        x = _vector(corner + 2 * at * rows, rows)
        (a, b), (c, d) = v, x.moved(1)
        rest = Complex(dot(a, c, length - 1) + dot(b, d, length - 1), dot(a, d, length - 1) - dot(b, c, length - 1))
        amount = x[0].plus(rest).times(Complex(-tau[0], tau[1]))
        x[0] = x[0].plus(amount)
        x.moved(1).add_multiple(amount, v, length - 1)


@subroutine
def _reflect_rows(
    corner: Pointer, rows: Value, count: Value, start: Pointer, apart: Value, length: Value, tau: Pointer, room: Pointer
) -> None:
    """Multiply `count` rows of `length` columns by `H`, from the right."""
    v, first, products = _vector(start, apart), _vector(corner, rows), _vector(room, rows)
    for row in loop(count):
        products[row] = first[row]
    for at in loop(1, length):
        products.add_multiple(v[at], first.moved(2 * at * rows), count)
    first.add_multiple(factor := Complex(-tau[0], -tau[1]), products, count)
    for at in loop(1, length):
        first.moved(2 * at * rows).add_multiple(factor.times(v[at].conjugate()), products, count)


@kernel
def reduce(matrices: Pointer, rights: Pointer, taus: Pointer, rows: Value, columns: Value, *, form: str) -> None:
    """Reflect each matrix to a real diagonal and a "triangular", "bidiagonal" or "tridiagonal" `form`.

    The reflectors of its columns take the place of the zeros that they make, and those of a bidiagonal's rows go below
    the diagonal of `rights`. `taus` has a pair of factors for each step, and starts as zeros. Scratch: `2 rows`.
    """
    skip = int(form == "tridiagonal")
    for task in tasks():
        steps, matrix = minimum(rows, columns), matrices + task * 2 * rows * columns
        for k in loop(steps - skip):
            head, tau, later = matrix + 2 * k * rows + k + skip, taus + 4 * (task * steps + k), columns - k - 1
            beside, length = head + 2 * rows, rows - k - skip
            _make_reflector(head, rows, length, tau)
            _reflect_columns(beside, rows, later, head, length, tau)
            if form == "tridiagonal":
                _reflect_rows(beside, rows, length, head, rows, length, tau, scratch(F64))
            if form == "bidiagonal":
                with when(later > 0):
                    start = rights + 2 * (task * columns + k) * columns + k + 1
                    for at in loop(later):
                        _vector(start, columns)[at] = _vector(beside, rows)[2 * at * rows].conjugate()
                    _make_reflector(start, columns, later, tau + 2)
                    _reflect_rows(beside + 1, rows, length - 1, start, columns, later, tau + 2, scratch(F64))
