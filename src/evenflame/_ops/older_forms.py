"""The deprecated signatures that put an operator's factors among its tensors, such as `p.add_(-lr, grad)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.tensor import Tensor


def factor_first(name: str, arguments: Sequence[Any], tensors: int) -> Sequence[Any]:
    """Read `(factor, *tensors)` as `(*tensors, factor)`."""
    factor, *others = arguments
    if len(others) != tensors or not isinstance(others[-1], Tensor) or (isinstance(factor, Tensor) and factor.ndim):
        raise TypeError(f"{name}: too many positional arguments. Give the factor by its keyword.")
    return *others, factor


def product_terms(name: str, arguments: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor, float, float]:
    """Read `(beta, input, [alpha], a, b)` or `(input, beta, [alpha], a, b)` as `(input, a, b, beta, alpha)`."""
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    factors = [x for x in arguments[:-2] if not isinstance(x, Tensor)]
    if len(tensors) != 3 or len(factors) != len(arguments) - 3 or len(factors) > 2:
        raise TypeError(f"{name}: too many positional arguments. Give beta and alpha by their keywords.")
    return tensors[0], tensors[1], tensors[2], factors[0], factors[1] if len(factors) == 2 else 1
