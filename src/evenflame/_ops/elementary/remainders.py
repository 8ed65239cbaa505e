"""Remainders, and common divisors and multiples."""

from __future__ import annotations

from evenflame._codegen.builder import Value, Variable, any_lane, repeat_while, select, truncated_quotient
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._ops.arithmetic import refuse_zero_divisor
from evenflame._ops.pointwise import Pointwise, binary, integral, numeric

_REMAINDER = Pointwise(
    "remainder",
    lambda x, y: functions.remainder(x, y) if x.element.is_float else x % y,
    lambda grad: grad,
    lambda grad, x, y: -grad * ops.div(x, y, rounding_mode="floor"),
    promotion=numeric,
    cost=30,
)
_FMOD = Pointwise(
    "fmod",
    lambda x, y: functions.fmod(x, y) if x.element.is_float else x - truncated_quotient(x, y) * y,
    lambda grad: grad,
    lambda grad, x, y: -grad * ops.div(x, y, rounding_mode="trunc"),
    promotion=numeric,
    cost=30,
)


@operator(in_place=True)
def remainder(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `input % other`, which has the sign of `other`."""
    refuse_zero_divisor("remainder", input, other)
    return _REMAINDER(input, other, out=out)


@operator(in_place=True)
def fmod(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the remainder of `input / other` that has the sign of `input`."""
    refuse_zero_divisor("fmod", input, other)
    return _FMOD(input, other, out=out)


def _common_divisor(x: Value, y: Value) -> Value:
    a, b = Variable(x), Variable(y)
    with repeat_while(lambda: any_lane(b.value != 0)):
        a.value, b.value = select(b.value == 0, a.value, b.value), select(b.value == 0, 0, a.value % b.value)
    return abs(a.value)


gcd = binary(Pointwise("gcd", _common_divisor, promotion=integral, cost=1000), "Return the greatest common divisor.")
lcm = binary(
    Pointwise("lcm", lambda x, y: abs(x // _common_divisor(x, y) * y), promotion=integral, cost=1000),
    "Return the least common multiple.",
)
