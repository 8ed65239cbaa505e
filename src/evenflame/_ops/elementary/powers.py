"""Powers and roots."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflame._codegen.builder import Value, Variable, any_lane, repeat_while, select, sqrt
from evenflame._core import dtypes
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._ops import arithmetic, scalar_math
from evenflame._ops.elementary.exponentials import real
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.pointwise import Pointwise, binary, numeric, unary


def _whole_power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. A negative exponent leaves 0, unless the base is 1 or -1."""
    result, square, rest = (
        Variable(base.like(1)),
        Variable(base),
        Variable(select(exponent < 0, exponent & 1, exponent)),
    )
    with repeat_while(lambda: any_lane(rest.value != 0)):
        result.value *= select((rest.value & 1) == 1, square.value, 1)
        square.value *= square.value
        rest.value >>= 1
    return select((exponent < 0) & (abs(base) != 1), 0, result.value)


def _by_base(grad: Tensor, base: Tensor, exponent: Tensor | float) -> Tensor:
    if isinstance(exponent, Tensor):
        return grad * (exponent * pow(base, ops.where((exponent == 0) & (base == 0), 0.0, exponent - 1.0)))
    return ops.zeros_like(grad) if exponent == 0 else grad * (exponent * pow(base, exponent - 1))


def _by_exponent(grad: Tensor, base: Tensor | float, exponent: Tensor, result: Tensor) -> Tensor:
    if not isinstance(base, Tensor) and base != 0:
        return grad * (result * scalar_math.log(base))
    is_flat = (exponent >= 0) & (base == 0)
    return grad * (result * ops.where(is_flat, 1.0, base).to(result.dtype).log())


POW = Pointwise(
    "pow",
    lambda base, exponent: (functions.pow if base.element.is_float else _whole_power)(base, exponent),
    _by_base,
    _by_exponent,
    promotion=numeric,
    cost=60,
)
RSQRT = real("rsqrt", lambda x: 1 / sqrt(x), lambda grad, result: grad * (-0.5 * result * result * result))
_CUBE = real("cube", lambda x: x * x * x, lambda grad, x: grad * (3 * x * x), cost=1)
_INVERSE_SQUARE = real(
    "inverse_square", lambda x: 1 / (x * x), lambda grad, x, result: grad * (-2 * result / x), cost=4
)

_QUICK_POWERS: dict[float, Callable[..., Tensor]] = {
    1: real("first_power", lambda x: x, lambda grad: grad, cost=1),
    2: arithmetic.square,
    3: _CUBE,
    -1: arithmetic.reciprocal,
    -2: _INVERSE_SQUARE,
    0.5: arithmetic.sqrt,
    -0.5: RSQRT,
}


@operator(in_place=True)
def pow(input: Tensor | float, exponent: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `input ** exponent`.

    Shape:
        The two broadcast together, and either may be a number.

    Example:
        >>> ef.tensor([1.0, 2.0, 3.0]) ** 2
        tensor([1., 4., 9.])
    """
    if isinstance(input, Tensor) and isinstance(exponent, (int, float)):
        if not input.dtype._has_gradient:
            if isinstance(exponent, int) and exponent < 0:
                raise RuntimeError(f"pow: integers cannot be raised to a negative integer power, but got {exponent}.")
        elif exponent in _QUICK_POWERS:
            return _QUICK_POWERS[exponent](input, out=out)
    return POW(input, exponent, out=out)


@operator(in_place=True)
def float_power(input: Tensor | float, exponent: Tensor | float) -> Tensor:
    """Return `input ** exponent`, computed and returned in float64, or complex128."""
    dtype = dtypes.promote_types(ops.result_type(input, exponent), dtypes.float64)
    return pow(*(x.to(dtype) if isinstance(x, Tensor) else x for x in (input, exponent)))


@operator(in_place=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `input * 2 ** other`."""
    dtype = ops.result_type(input, other)
    if dtype.is_complex:
        return input * other.to(dtype).exp2()
    return _scaled_by_power(input, other, dtype if dtype.is_floating_point else dtypes.get_default_dtype())


@in_one_pass
def _scaled_by_power(input: Tensor, other: Tensor, dtype: dtypes.dtype) -> Tensor:
    # In two steps, since the power alone may overflow where the product does not.
    exponent = other.to(dtypes.float64)
    half = ((exponent.detach() if other._may_be_differentiated() else exponent) / 2).trunc().clamp(-1022, 1023)
    product = input.to(dtypes.float64) * half.exp2() * (exponent - half).exp2()
    return product.to(dtype)


rsqrt = unary(RSQRT, "Return `1 / sqrt(input)`.")
hypot = binary(
    real(
        "hypot",
        functions.hypot,
        lambda grad, x, result: grad * (x / ops.where(result == 0, math.inf, result)),
        lambda grad, y, result: grad * (y / ops.where(result == 0, math.inf, result)),
        cost=40,
    ),
    "Return `sqrt(input ** 2 + other ** 2)`, without overflow.",
)
