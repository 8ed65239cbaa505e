"""The matrix exponential, by scaling and squaring."""

from __future__ import annotations

import math

from evenflame._codegen.builder import (
    F64,
    Pointer,
    Value,
    Variable,
    constant,
    fma,
    kernel,
    loop,
    repeat_while,
    scratch,
    select,
    spans,
    sqrt,
    subroutine,
    tasks,
)
from evenflame._kernels.factorizations.rows import LANES, divide, dot, magnitude, set_identity

_DEGREE = 18
"""Of the Taylor series, whose next term is below 1e-17 for a norm of at most 1."""


@subroutine
def _premultiply(left: Pointer, right: Pointer, spare: Pointer, divisor: Value, size: Value) -> None:
    """`right = left @ right / divisor`."""
    for row in loop(size):
        for span in spans(size, lanes=2 * LANES):
            total = Variable(constant(0, F64, span.lanes))
            for k in loop(size):
                total.value = fma(left[row * size + k], (right + k * size)[span], total.value)
            (spare + row * size)[span] = total.value
    for span in spans(size * size, lanes=LANES):
        right[span] = spare[span] / divisor


@kernel
def exponential(matrices: Pointer, results: Pointer, size: Value) -> None:
    """Each matrix is halved as often as its own norm asks. Scratch: `size size`."""
    for task in tasks():
        matrix, result = matrices + task * size * size, results + task * size * size
        scale, halvings = magnitude(matrix, size * size), Variable(0)
        divide(matrix, scale, size * size)
        norm, step = sqrt(dot(matrix, matrix, size * size)), Variable(select(scale < math.inf, scale, 1))
        with repeat_while(lambda: norm * step.value > 1):  # noqa: B023
            step.value *= 0.5
            halvings.value += 1
        set_identity(result, size, size)
        for done in loop(_DEGREE):
            _premultiply(matrix, result, scratch(F64), (_DEGREE - done).to(F64) / step.value, size)
            for k in loop(size):
                result[k * size + k] += 1
        for _ in loop(halvings.value):
            _premultiply(result, result, scratch(F64), constant(1, F64), size)
