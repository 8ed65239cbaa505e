"""Methods that call a Python function for each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.operators import method
from evenflame._core.tensor import Tensor


def _overwrite(name: str, function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    if any(x.requires_grad for x in (target, *others)):
        raise RuntimeError(f"{name}: a Python function has no gradient. Use detach().")
    results = list(map(function, *(x.expand(target.shape).flatten().tolist() for x in (target, *others))))
    return target.copy_(target.new_tensor(results).view(target.shape))


@method
def apply_(self: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Replace each element by `callable` of it."""
    return _overwrite("apply_", callable, self)


@method
def map_(self: Tensor, tensor: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Replace each element by `callable` of it and of `tensor`'s."""
    return _overwrite("map_", callable, self, tensor)


@method
def map2_(self: Tensor, x: Tensor, y: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Replace each element by `callable` of it, of `x`'s and of `y`'s."""
    return _overwrite("map2_", callable, self, x, y)
