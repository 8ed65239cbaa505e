"""Bessel functions of the orders 0 and 1, and Airy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._codegen.builder import F64, Value
from evenflame._core.tensor import Tensor
from evenflame._kernels.functions import bessel
from evenflame._ops.elementary.exponentials import real
from evenflame._ops.pointwise import Pointwise, unary


def _of_order(name: str, family: Callable[[int, Value], Value], n: int, derivative: Callable[..., Any]) -> Pointwise:
    return real(name, lambda x: family(n, x.to(F64)).to(x.element), derivative, cost=100)


def _over(result: Tensor, x: Tensor) -> Tensor:
    """`result / x`, for the functions that begin as `x / 2`."""
    return (result / x.masked_fill(x == 0, 1)).masked_fill(x == 0, 0.5)


I0: Pointwise = _of_order("i0", bessel.i, 0, lambda grad, x: grad * I1(x))
I1: Pointwise = _of_order("i1", bessel.i, 1, lambda grad, x, result: grad * (I0(x) - _over(result, x)))
I0E: Pointwise = _of_order("i0e", bessel.scaled_i, 0, lambda grad, x, result: grad * (I1E(x) - x.sign() * result))
I1E: Pointwise = _of_order(
    "i1e", bessel.scaled_i, 1, lambda grad, x, result: grad * (I0E(x) - x.sign() * result - _over(result, x))
)
K0: Pointwise = _of_order("k0", bessel.k, 0, lambda grad, x: -grad * K1(x))
K1: Pointwise = _of_order("k1", bessel.k, 1, lambda grad, x, result: -grad * (K0(x) + result / x))
K0E: Pointwise = _of_order("k0e", bessel.scaled_k, 0, lambda grad, x, result: grad * (result - K1E(x)))
K1E: Pointwise = _of_order("k1e", bessel.scaled_k, 1, lambda grad, x, result: grad * (result - K0E(x) - result / x))
J0: Pointwise = _of_order("j0", bessel.j, 0, lambda grad, x: -grad * J1(x))
J1: Pointwise = _of_order("j1", bessel.j, 1, lambda grad, x, result: grad * (J0(x) - _over(result, x)))
Y0: Pointwise = _of_order("y0", bessel.y, 0, lambda grad, x: -grad * Y1(x))
Y1: Pointwise = _of_order("y1", bessel.y, 1, lambda grad, x, result: grad * (Y0(x) - result / x))
SPHERICAL_J0 = real("spherical_bessel_j0", bessel.spherical_j0, cost=50)
AIRY_AI = real("airy_ai", bessel.airy_ai, cost=200)

i0 = unary(I0, "Return the modified Bessel function of the first kind and order 0.")
