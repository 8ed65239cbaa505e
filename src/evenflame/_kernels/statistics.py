"""Means, variances and norms. Outputs keep each reduced dimension, with size 1."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import F64, Buffer, Plan, Scalar, Value, sqrt, sym_float
from evenflame._kernels.elementwise import Formula, map_elements
from evenflame._kernels.lines import SUM
from evenflame._kernels.reductions import Input, reduce, temporary_like


def _total(
    plan: Plan, inputs: Sequence[Input], out: Buffer, dims: Sequence[int], element: Scalar, terms: Formula | None = None
) -> Buffer:
    total = temporary_like(plan, out, element, out.shape)
    reduce(plan, SUM, [total], inputs, dims, terms)
    return total


def _count(x: Buffer, dims: Sequence[int]) -> float:
    return sym_float(math.prod(x.shape[dim] for dim in dims))


def _quotient(total: Value, count: Value) -> Value:
    return total / count.to(total.element)


def _root_of_quotient(total: Value, count: Value) -> Value:
    return sqrt(_quotient(total, count))


def _square(x: Value) -> Value:
    return x * x


def _squared_deviation(x: Value, mean: Value) -> Value:
    return _square(x.to(mean.element) - mean)


def mean(plan: Plan, x: Buffer, out: Buffer, dims: Sequence[int]) -> None:
    map_elements(plan, _quotient, [out], [_total(plan, [x], out, dims, out.element.computed), _count(x, dims)])


def variance(plan: Plan, x: Buffer, out: Buffer, dims: Sequence[int], correction: float, *, root: bool) -> None:
    """Two passes in float64, so that neither a large mean nor large squares cost accuracy."""
    centre = temporary_like(plan, x, F64, out.shape)
    mean(plan, x, centre, dims)
    squares = _total(plan, [x, centre], out, dims, F64, _squared_deviation)
    freedom = max(_count(x, dims) - correction, 0.0)
    map_elements(plan, _root_of_quotient if root else _quotient, [out], [squares, freedom])


def euclidean_norm(plan: Plan, x: Buffer, out: Buffer, dims: Sequence[int]) -> None:
    map_elements(plan, sqrt, [out], [_total(plan, [x], out, dims, out.element.computed, _square)])
