"""Exact operators on how floats are represented, and the step function."""

from __future__ import annotations

from evenflame._codegen.builder import F64, I64, Value, copysign, is_nan, select
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.limits import finfo
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.functions.floats import INFINITY, format_of, two_to_the
from evenflame._ops import return_types
from evenflame._ops.arithmetic import zero_gradient
from evenflame._ops.pointwise import Pointwise, only_floating


def _exponent(x: Value) -> Value:
    size = abs(x.to(F64))
    form = format_of(size)
    lift = select(size < form.smallest_normal, 64, size.bits_as(I64).like(0))
    biased = select(lift > 0, size * two_to_the(64), size).bits_as(I64) >> form.fraction_bits
    return select((size > 0) & (size < INFINITY), biased - lift - (form.bias - 1), 0)


_EXPONENT = Pointwise("frexp", _exponent, promotion=lambda *call: (only_floating(*call)[0], dtypes.int32))


@operator
def frexp(input: Tensor) -> return_types.frexp:
    """Return a mantissa whose magnitude is in [0.5, 1) and an exponent, which `ldexp` turns back into `input`."""
    exponent = _EXPONENT(input)
    return return_types.frexp(ops.ldexp(input, -exponent), exponent)


def _neighbour(x: Value, goal: Value) -> Value:
    bits = x.bits_as(format_of(x).signed)
    stepped = (bits + select((x < goal) ^ (x > 0), -1, bits.like(1))).bits_as(x.element)
    smallest = bits.like(1).bits_as(x.element)
    moved = select(x == 0, select(goal > 0, smallest, -smallest), stepped)
    return select(is_nan(x) | is_nan(goal), x + goal, select(x == goal, goal, moved))


def _narrow_neighbour(dtype: DType) -> Pointwise:
    """16-bit floats are computed in float32, where a step is a multiple of float32's, or else the smallest."""
    limits = finfo(dtype)
    smallest, factor = limits.smallest_normal * limits.eps, limits.eps / finfo(dtypes.float32).eps

    def formula(x: Value, goal: Value) -> Value:
        step = (_neighbour(x, goal) - x) * factor
        moved = x + select(abs(step) < smallest, copysign(smallest, step), step)
        moved = select(abs(x) == INFINITY, copysign(limits.max, x), select(moved == 0, copysign(0.0, x), moved))
        return select(is_nan(x) | is_nan(goal), x + goal, select(x == goal, goal, moved))

    return Pointwise(f"nextafter_{dtype._name}", formula, lambda grad: grad, zero_gradient, promotion=only_floating)


_NEXTAFTER = Pointwise("nextafter", _neighbour, lambda grad: grad, zero_gradient, promotion=only_floating)
_NARROW_NEXTAFTER = {dtype: _narrow_neighbour(dtype) for dtype in (dtypes.float16, dtypes.bfloat16)}


@operator(in_place=True)
def nextafter(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the float next to `input` in the direction of `other`."""
    if narrow := _NARROW_NEXTAFTER.get(dtype := ops.result_type(input, other)):
        return narrow(input.to(dtype), other.to(dtype), out=out)
    return _NEXTAFTER(input, other, out=out)


_HEAVISIDE = Pointwise("heaviside", lambda x, at_zero: select(x == 0, at_zero, (x > 0).to(x.element)))


@operator(in_place=True)
def heaviside(input: Tensor, values: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return 0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""
    return _HEAVISIDE(input, values, out=out)
