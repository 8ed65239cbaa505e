"""The matrix exponential, by scaling and squaring."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from evenflame._codegen.builder import (
    F32,
    F64,
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Value,
    Variable,
    constant_array,
    fma,
    kernel,
    loop,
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
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations.products import PACKING_SIZE, subtract_product
from evenflame._kernels.factorizations.rows import LANES, divide, dot, magnitude
from evenflame._kernels.factorizations.storage import CONFLICTING_STRIDE, batch_count, zero_padded
from evenflame._kernels.matrices import Matrix

_POWERS = 4
_LARGEST_ALWAYS_IN_FLOAT64 = 64
_TERMS_IN_FLOAT32 = 128


class _Series(NamedTuple):
    """How much of the Taylor series is taken, for matrices up to which norm, and what their products are made in."""

    terms: int
    radius: float
    element: Scalar


_DOUBLE = _Series(5 * _POWERS, 1, F64)  # The next term is below 1e-18.
_SINGLE = _Series(4 * _POWERS, 2, F32)  # The next term is below 4e-9.


@subroutine
def _multiply(
    left: Pointer, right: Pointer, out: Pointer, size: Value, stride: Value, room: Pointer, *, element: Scalar
) -> None:
    """`out = left @ right`, where `out` may be either. In float32 the chains restart, as in any other product."""
    area, spare = size * stride, (room + PACKING_SIZE).cast(element)
    if element is F32:
        factors = spare + area, spare + 2 * area
        for span in spans(area, lanes=LANES):
            factors[0][span], factors[1][span] = left[span], right[span]
        left, right = factors
    product, first, second = (Matrix(x, stride, 1) for x in (spare, left, right))
    depth = _TERMS_IN_FLOAT32 if element is F32 else size
    for start in loop(0, size, depth):
        for span in spans(area, lanes=LANES):
            spare[span] = 0
        part = size, minimum(size - start, depth), size
        subtract_product(product, first.at(0, start), second.at(start), part, room.cast(element))
        for span in spans(area, lanes=LANES):
            out[span] = select(start == 0, 0, out[span]) - spare[span].to(F64)


def _spares(series: _Series) -> int:
    """How many float64 matrices `_multiply` needs room for."""
    return 2 if series.element is F32 else 1


@kernel
def _exponential(results: Pointer, size: Value, stride: Value, *, series: _Series) -> None:
    """Paterson and Stockmeyer's evaluation of the series, as a polynomial in the fourth power, takes few products."""
    area, room = size * stride, scratch(F64)
    powers = [room + (PACKING_SIZE + (_spares(series) + at) * area) for at in range(_POWERS)]
    multiply = functools.partial(_multiply, element=series.element)
    factors = [1 / math.factorial(degree) for degree in range(series.terms)]
    for task in tasks():
        result = results + task * area
        scale, halvings = magnitude(result, area), Variable(0)
        divide(result, scale, area)
        for span in spans(area, lanes=LANES):
            powers[0][span] = result[span]
        for at in range(1, _POWERS):
            multiply(powers[at - 1], powers[0], powers[at], size, stride, room)
        # The series' tail is bounded by the roots of these powers' norms, which can be far below the matrix's own.
        cube, fourth = (sqrt(dot(x, x, area)) for x in powers[2:])
        step = Variable(select(scale < math.inf, scale, 1))
        with repeat_while(lambda: _exceeds_one(step.value / series.radius, cube, fourth)):  # noqa: B023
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
        for done in loop(series.terms // _POWERS):
            with when(done > 0):
                multiply(powers[-1], result, result, size, stride, room)
            coefficients = constant_array(factors, F64) + (series.terms - (done + 1) * _POWERS)
            for span in spans(area, lanes=LANES):
                total = result[span]
                for degree in range(_POWERS - 1, 0, -1):
                    total = fma(coefficients[degree], powers[degree - 1][span], total)
                result[span] = total
            for k in loop(size):
                result[k * stride + k] += coefficients[0]
        for _ in loop(halvings.value):
            multiply(result, result, result, size, stride, room)


def _exceeds_one(step: Value, cube: Value, fourth: Value) -> Value:
    return (cube * step * step * step > 1) | (fourth * step * step * step * step > 1)


def exponential(plan: Plan, x: Buffer, out: Buffer, *, for_float32: bool) -> None:
    """Each matrix is halved as often as its own norm asks. `out` is contiguous."""
    size = x.shape[-1]
    series = _SINGLE if for_float32 and size > _LARGEST_ALWAYS_IN_FLOAT64 else _DOUBLE
    if size % CONFLICTING_STRIDE == 0:
        own = zero_padded(plan, x, 1)
    else:
        copy(plan, x, own := out.reshape(*out.shape))
    stride = own.strides[-2]
    plan.launch(
        _exponential(own, size, stride, series=series),
        tasks=batch_count(x),
        cost=1000 + size * size * (size + 50),
        scratch=(PACKING_SIZE + (_spares(series) + _POWERS) * size * stride) * F64.size,
    )
    copy(plan, own, out)
