"""Removing repeats. Every NaN is distinct."""

from __future__ import annotations

from typing import Any

import numpy as np

from evenflame._core.operators import decomposed, operator, ops
from evenflame._core.tensor import Tensor


def _lexical_order(rows: Tensor) -> Tensor:
    if rows.shape[1] == 1:
        return rows[:, 0].argsort()
    # Ranks stand for the values, so that NumPy compares only integers.
    ranks = ops.searchsorted(rows.flatten().msort(), rows)
    return ops.tensor(np.lexsort(ranks._array().T[::-1]))


@decomposed
def _runs(x: Tensor, sorts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The elements in the order in which repeats are neighbours, that order, and which of them differ from the last."""
    values, order = x.flatten().sort() if sorts else (x.flatten(), x)
    return values, order, _after_a_first(values[1:] != values[:-1], values.shape[0])


def _after_a_first(changes: Tensor, length: int) -> Tensor:
    return ops.cat([changes.new_ones(min(length, 1)), changes])


@decomposed
def _inverse(is_first: Tensor, order: Tensor | None) -> Tensor:
    inverse = is_first.cumsum(0) - 1
    return inverse if order is None else order.scatter(0, order, inverse)


@decomposed
def _run_lengths(firsts: Tensor, length: int) -> Tensor:
    return ops.cat([firsts, firsts.new_full((1,), length)])[1:] - firsts


def _distinct_slices(name: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor | None, Tensor]:
    """The slices, and the last two results of `_runs`."""
    length = x.shape[dim]
    if length and not x.numel():
        raise RuntimeError(f"{name}: the slices of shape {list(x.shape)} along dimension {dim} are empty.")
    rows = x.movedim(dim, 0).reshape(length, -1 if length else 1)
    order = _lexical_order(rows) if name == "unique" else None
    rows = rows if order is None else rows.index_select(0, order)
    is_first = _after_a_first((rows[1:] != rows[:-1]).any(1), length)
    (firsts,) = is_first.nonzero(as_tuple=True)
    return x.index_select(dim, firsts if order is None else order[firsts]), order, is_first


def _distinct(name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool) -> Any:
    order: Tensor | None
    if dim is None:
        values, order, is_first = _runs(input.detach(), name == "unique")
        distinct, order = values[is_first], order if name == "unique" else None
    else:
        distinct, order, is_first = _distinct_slices(name, input.detach(), input._existing_dim(name, dim))
    results = [distinct]
    if return_inverse:
        inverse = _inverse(is_first, order)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(_run_lengths(is_first.nonzero(as_tuple=True)[0], is_first.shape[0]))
    return tuple(results) if len(results) > 1 else distinct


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
