"""Reduction operators (folds), such as sum, product, minimum and maximum."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from evenflame._codegen.builder import Scalar, Value, maximum, minimum
from evenflame._codegen.scalars import UNSIGNED_OF_SIZE


class Fold(NamedTuple):
    """`join` must commute, bit for bit, and joining the identity must change nothing."""

    identity: Callable[[Scalar], float]
    join: Callable[[Value, Value], Value]


def _least(x: Value, y: Value) -> Value:
    """NaN if either is, and -0.0 before +0.0."""
    if not x.element.is_float:
        return minimum(x, y)
    # The two orders disagree only about NaN and zeros, and there the union of their bits is the answer.
    bits = UNSIGNED_OF_SIZE[x.element.size]
    return (minimum(x, y).bits_as(bits) | minimum(y, x).bits_as(bits)).bits_as(x.element)


def _greatest(x: Value, y: Value) -> Value:
    return -_least(-x, -y) if x.element.is_float else maximum(x, y)


SUM = Fold(lambda element: 0, operator.add)
PRODUCT = Fold(lambda element: 1, operator.mul)
LEAST = Fold(lambda element: element.highest, _least)
GREATEST = Fold(lambda element: element.lowest, _greatest)

ROUGH_GREATEST = Fold(lambda element: element.lowest, maximum)
"""Quicker, for results that show neither the sign of a zero maximum nor the maximum of a line that holds NaN."""
