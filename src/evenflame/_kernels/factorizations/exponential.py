"""The matrix exponential, by scaling and squaring."""

from __future__ import annotations

import math

from evenflame._codegen.builder import (
    F64,
    Buffer,
    Plan,
    Pointer,
    Value,
    Variable,
    constant_array,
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
    when,
)
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations.products import PACKING_SIZE, subtract_product
from evenflame._kernels.factorizations.rows import LANES, divide, dot, magnitude
from evenflame._kernels.factorizations.storage import CONFLICTING_STRIDE, batch_count, zero_padded
from evenflame._kernels.matrices import Matrix

_POWERS = 4
_COEFFICIENTS = [1 / math.factorial(degree) for degree in range(5 * _POWERS)]
"""Of the Taylor series, whose next term is below 1e-18 for a norm of at most 1."""


@subroutine
def _multiply(left: Pointer, right: Pointer, out: Pointer, size: Value, stride: Value, room: Pointer) -> None:
    """`out = left @ right`, where `out` may be either."""
    spare = room + PACKING_SIZE
    for span in spans(size * stride, lanes=LANES):
        spare[span] = 0
    subtract_product(*(Matrix(x, stride, 1) for x in (spare, left, right)), (size, size, size), room)
    for span in spans(size * stride, lanes=LANES):
        out[span] = 0 - spare[span]


@kernel
def _exponential(results: Pointer, size: Value, stride: Value) -> None:
    """Paterson and Stockmeyer's evaluation of the series, as a polynomial in the fourth power, takes seven products."""
    area, room = size * stride, scratch(F64)
    powers = [room + (PACKING_SIZE + at * area) for at in range(1, 1 + _POWERS)]
    for task in tasks():
        result = results + task * area
        scale, halvings = magnitude(result, area), Variable(0)
        divide(result, scale, area)
        for span in spans(area, lanes=LANES):
            powers[0][span] = result[span]
        for at in range(1, _POWERS):
            _multiply(powers[at - 1], powers[0], powers[at], size, stride, room)
        # The series' tail is bounded by the roots of these powers' norms, which can be far below the matrix's own.
        cube, fourth = (sqrt(dot(x, x, area)) for x in powers[2:])
        step = Variable(select(scale < math.inf, scale, 1))
        with repeat_while(lambda: _exceeds_one(step.value, cube, fourth)):  # noqa: B023
            step.value *= 0.5
            halvings.value += 1
        for at, power in enumerate(powers):
            for span in spans(area, lanes=LANES):
                scaled = power[span]
                for _ in range(at + 1):
                    scaled = scaled * step.value
                power[span] = scaled
        for span in spans(area, lanes=LANES):
            result[span] = 0
        for done in loop(len(_COEFFICIENTS) // _POWERS):
            with when(done > 0):
                _multiply(powers[-1], result, result, size, stride, room)
            coefficients = constant_array(_COEFFICIENTS, F64) + (len(_COEFFICIENTS) - (done + 1) * _POWERS)
            for span in spans(area, lanes=LANES):
                total = result[span]
                for degree in range(_POWERS - 1, 0, -1):
                    total = fma(coefficients[degree], powers[degree - 1][span], total)
                result[span] = total
            for k in loop(size):
                result[k * stride + k] += coefficients[0]
        for _ in loop(halvings.value):
            _multiply(result, result, result, size, stride, room)


def _exceeds_one(step: Value, cube: Value, fourth: Value) -> Value:
    return (cube * step * step * step > 1) | (fourth * step * step * step * step > 1)


def exponential(plan: Plan, x: Buffer, out: Buffer) -> None:
    """Each matrix is halved as often as its own norm asks. `out` is contiguous."""
    size = x.shape[-1]
    if size % CONFLICTING_STRIDE == 0:
        own = zero_padded(plan, x, 1)
    else:
        copy(plan, x, own := out.reshape(*out.shape))
    stride = own.strides[-2]
    plan.launch(
        _exponential(own, size, stride),
        tasks=batch_count(x),
        cost=1000 + size * size * (size + 50),
        scratch=(PACKING_SIZE + (1 + _POWERS) * size * stride) * F64.size,
    )
    copy(plan, own, out)
