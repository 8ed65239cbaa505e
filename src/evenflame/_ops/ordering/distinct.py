"""Removing repeats. Every NaN is distinct."""

from __future__ import annotations

from typing import Any

import numpy as np

from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor


def _lexical_order(rows: Tensor) -> Tensor:
    if rows.shape[1] == 1:
        return rows[:, 0].argsort()
    # Ranks stand for the values, so that NumPy compares only integers.
    ranks = ops.searchsorted(rows.flatten().msort(), rows)
    return ops.tensor(np.lexsort(ranks._array().T[::-1]))


def _distinct(name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool) -> Any:
    x = input.detach().flatten() if dim is None else input.detach()
    along = 0 if dim is None else x._existing_dim(name, dim)
    length = x.shape[along]
    if length and not x.numel():
        raise RuntimeError(f"{name}: the slices of shape {list(x.shape)} along dimension {dim} are empty.")
    rows = x.movedim(along, 0).reshape(length, -1 if length else 1)
    order = _lexical_order(rows) if name == "unique" else None
    if rows.shape[1] == 1:
        values = rows[:, 0] if order is None else rows[:, 0].take(order)
        changes = values[1:] != values[:-1]
    else:
        rows = rows if order is None else rows.index_select(0, order)
        changes = (rows[1:] != rows[:-1]).any(1)
    is_first = ops.cat([changes.new_ones(min(length, 1)), changes])
    (firsts,) = is_first.nonzero(as_tuple=True)

    results = [x.index_select(along, firsts if order is None else order.take(firsts))]
    if return_inverse:
        inverse = is_first.cumsum(0) - 1
        inverse = inverse if order is None else order.scatter(0, order, inverse)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(ops.cat([firsts, firsts.new_full((1,), length)])[1:] - firsts)
    return tuple(results) if len(results) > 1 else results[0]


@operator
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements or slices of `dim`, always sorted; and if asked, where each went and how many.

    Args:
        return_inverse: also return each element's position among the distinct ones.
        return_counts: also return how often each of those occurs.

    Example:
        >>> ef.tensor([3, 1, 3]).unique(return_counts=True)
        (tensor([1, 3]), tensor([1, 2]))
    """
    return _distinct("unique", input, dim, return_inverse, return_counts)


@operator
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but only equal neighbours merge."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)
