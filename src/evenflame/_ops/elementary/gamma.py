"""The logarithm of the gamma function, its derivatives, and the incomplete gamma functions."""

from __future__ import annotations

import math

from evenflame._core import dtypes
from evenflame._core.modes import modes
from evenflame._core.operators import function, operator, ops
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._kernels.functions.gamma import scaled_zeta_in_float32
from evenflame._ops import scalar_math
from evenflame._ops.elementary.exponentials import real
from evenflame._ops.pointwise import Pointwise, binary, unary

_LAST_FINITE_FACTORIAL = 170
_LAST_QUICK_ORDER = 5
"""Up to here, every power of a float32 in the series lies within the range of float64."""


def _by_order(grad: Tensor) -> Tensor:
    raise NotImplementedError("zeta, igamma and igammac have no derivative by their first argument.")


ZETA: Pointwise = real("zeta", functions.zeta, _by_order, lambda grad, s, q: grad * -s * ZETA(s + 1, q), cost=1000)

_SCALED_ZETA = Pointwise(
    "scaled_zeta",
    scaled_zeta_in_float32,
    promotion=lambda name, operands: ([dtypes.float64] * 3, dtypes.float32),
    cost=200,
)

lgamma = unary(
    real("lgamma", functions.lgamma, lambda grad, x: grad * x.digamma(), cost=150),
    "Return the logarithm of the gamma function's magnitude.",
)
digamma = unary(
    real("digamma", functions.digamma, lambda grad, x: grad * polygamma(1, x), cost=150),
    "Return the derivative of `lgamma`.",
)


def _density(a: Tensor, x: Tensor) -> Tensor:
    return (ops.xlogy(a - 1, x) - x - ops.lgamma(a)).exp()


igamma = binary(
    real("igamma", functions.igamma, _by_order, lambda grad, a, x: grad * _density(a, x), cost=1000),
    "Return the mass below `other` of the gamma distribution of shape `input`.",
)
igammac = binary(
    real("igammac", functions.igammac, _by_order, lambda grad, a, x: -grad * _density(a, x), cost=1000),
    "Return `1 - igamma(input, other)`, accurately where that is small.",
)


def _real_dtype(input: Tensor) -> dtypes.dtype:
    return input.dtype if input.is_floating_point() else dtypes.get_default_dtype()


@function
def polygamma(n: int, input: Tensor) -> Tensor:
    """Return the `n`th derivative of `digamma`."""
    if not 0 <= n <= _LAST_FINITE_FACTORIAL:
        raise RuntimeError(f"polygamma: n must be from 0 to {_LAST_FINITE_FACTORIAL}, but got {n}.")
    if n == 0:
        return digamma(input)
    factor = float(math.factorial(n) if n % 2 else -math.factorial(n))
    is_plain = modes.stack.tracer is None and not input._may_be_differentiated()
    if is_plain and input.dtype is dtypes.float32 and n <= _LAST_QUICK_ORDER:
        return _SCALED_ZETA(n + 1, input, factor)
    return (ZETA(n + 1, input.to(dtypes.float64)) * factor).to(_real_dtype(input))


@operator(function=False, in_place=True, name="polygamma")
def _polygamma(input: Tensor, n: int) -> Tensor:
    """Return the `n`th derivative of `digamma`."""
    return polygamma(n, input)


@operator(in_place=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """Return the logarithm of the gamma function of `p` variables."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: p must be 1 or more, but got {p}.")
    wide = input.to(dtypes.float64)
    terms = lgamma(wide.unsqueeze(-1) - ops.arange(p, dtype=wide.dtype, device=wide.device) / 2)
    return (terms.sum(-1) + p * (p - 1) / 4 * scalar_math.log(math.pi)).to(_real_dtype(input))
