"""Householder reflections, of matrices that are stored one column after another."""

from __future__ import annotations

from evenflame._codegen.builder import (
    Pointer,
    Value,
    copysign,
    fma,
    kernel,
    loop,
    minimum,
    sqrt,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.factorizations.rows import divide, dot, magnitude, set_identity, subtract_multiple


@subroutine
def make_reflector(x: Pointer, tau: Pointer, length: Value) -> None:
    """Find `I - tau v v^T` that leaves only `x[0]`. The rest of `x` becomes that of `v`, whose first element is 1."""
    scale = magnitude(x, length)
    divide(x, scale, length)
    head, rest = x[0], dot(x + 1, x + 1, length - 1)
    tau[0] = 0
    with when(rest != 0):
        x[0] = image = -copysign(sqrt(fma(head, head, rest)), head)
        tau[0] = (image - head) / image
        divide(x + 1, head - image, length - 1)
    x[0] = x[0] * scale


@subroutine
def reflect(vectors: Pointer, count: Value, stride: Value, v: Pointer, tau: Value, length: Value) -> None:
    for at in loop(count):
        x = vectors + at * stride
        amount = tau * (x[0] + dot(v + 1, x + 1, length - 1))
        x[0] = x[0] - amount
        subtract_multiple(x + 1, amount, v + 1, length - 1)


@subroutine
def decompose(matrix: Pointer, taus: Pointer, basis: Pointer, rows: Value, columns: Value, count: Value) -> None:
    """`matrix` becomes R and the reflectors, and `basis` the first `count` columns of Q."""
    steps = minimum(rows, columns)
    for k in loop(steps):
        corner = matrix + k * rows + k
        make_reflector(corner, taus + k, rows - k)
        reflect(corner + rows, columns - k - 1, rows, corner, taus[k], rows - k)
    set_identity(basis, count, rows)
    for step in loop(steps):
        k = steps - 1 - step
        reflect(basis + k * rows + k, count - k, rows, matrix + k * rows + k, taus[k], rows - k)


@kernel
def qr(matrices: Pointer, taus: Pointer, bases: Pointer, rows: Value, columns: Value, count: Value) -> None:
    for task in tasks():
        own_taus = taus + task * minimum(rows, columns)
        decompose(matrices + task * rows * columns, own_taus, bases + task * count * rows, rows, columns, count)
