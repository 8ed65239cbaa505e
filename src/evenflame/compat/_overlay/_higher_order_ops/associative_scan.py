"""The scan that state-space models, such as transformers' Mamba, call in place of their loop when they are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import evenflame
from evenflame._core.pytree import tree_flatten, tree_leaves, tree_unflatten

__all__ = ["associative_scan"]


def associative_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """Return the running results of `combine_fn` along `dim` of each tensor in `xs`.

    Both modes combine one step at a time, in order. A tree would round otherwise than the model's own loop does, and
    its compiled results would then differ from its eager ones.
    """
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(f"associative_scan: combine_mode must be 'pointwise' or 'generic', but got {combine_mode!r}.")
    tensors, structure = tree_flatten(xs)
    if not tensors or not all(isinstance(x, evenflame.Tensor) for x in tensors):
        raise ValueError("associative_scan: xs must hold at least one tensor, and nothing else.")
    dim += tensors[0].ndim if dim < 0 else 0
    if len({x.size(dim) for x in tensors}) > 1 or not tensors[0].size(dim):
        raise ValueError(f"associative_scan: the tensors must have one size along dimension {dim}, which is not 0.")
    direction = -1 if reverse else 1
    # Each step keeps the dimension, with a size of 1, since `combine_fn` may count dimensions.
    first, *rest = [*zip(*(x.split(1, dim) for x in tensors), strict=True)][::direction]
    totals = [tree_unflatten(first, structure)]
    for step in rest:
        totals.append(combine_fn(totals[-1], tree_unflatten(step, structure)))
    columns = zip(*map(tree_leaves, totals[::direction]), strict=True)
    return tree_unflatten([evenflame.cat(column, dim) for column in columns], structure)
