"""The elements at given ranks: medians, modes and quantiles."""

from __future__ import annotations

import math
from typing import Any

from evenflame._core import dtypes
from evenflame._core.operators import operator, ops
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._ops import return_types
from evenflame._ops.assertions import Assert
from evenflame._ops.ordering.sorting import Rank, sort
from evenflame._ops.pointwise import Pointwise

_LONGEST_SORTED = 64
_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round"}

WITH_GRADIENT_OF = Pointwise("with_gradient_of", lambda value, stand_in: value, None, lambda grad: grad)


def _lines(name: str, x: Tensor, dim: int) -> Tensor:
    """A view with `dim` last."""
    dim = wrap_dim(name, dim, x.ndim)
    if x.ndim and not x.shape[dim]:
        raise IndexError(f"{name}: dimension {dim} of shape {list(x.shape)} is empty.")
    return x.movedim(dim, -1) if x.ndim else x.view(1)


def _at_ranks(lines: Tensor, ranks: Tensor) -> Tensor:
    return lines.argsort().gather(-1, ranks) if lines.shape[-1] <= _LONGEST_SORTED else Rank()(lines, ranks)


def _picked(name: str, x: Tensor, dim: int, keepdim: bool, positions: Tensor) -> Any:
    """The result that takes one position from each of `_lines`."""
    parts = _lines(name, x, dim).gather(-1, positions).squeeze(-1), positions.squeeze(-1).clone()
    return getattr(return_types, name)(*(part.unsqueeze(dim) if keepdim and x.ndim else part for part in parts))


@operator
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> return_types.kthvalue:
    """Return the element that `sort` puts in place `k`, counting from 1, and its position."""
    lines = _lines("kthvalue", input, dim)
    if not 1 <= k <= lines.shape[-1]:
        raise RuntimeError(f"kthvalue: k={k} is out of range for dimension {dim} of shape {list(input.shape)}.")
    return _picked(
        "kthvalue",
        input,
        dim,
        keepdim,
        _at_ranks(lines, lines.new_full((*lines.shape[:-1], 1), k - 1, dtype=dtypes.int64)),
    )


def _median(name: str, x: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None and not x.numel():
        return (x.sum() + math.nan).to(x.dtype)
    if dim is None:
        middle = _median(name, x.detach().flatten(), 0, False).values
        if not x._may_be_differentiated():
            return middle
        equal = (x == middle) | ((x != x) & (middle != middle))
        return WITH_GRADIENT_OF(middle, x.where(equal, 0).sum() / equal.sum()).to(x.dtype)
    lines = _lines(name, x, dim)
    numbers = (lines == lines).sum(-1, keepdim=True)
    rank = (numbers - 1).clamp_min(0) // 2
    if name == "median":
        rank = rank.where(numbers == lines.shape[-1], numbers)  # The first NaN follows the numbers.
    return _picked(name, x, dim, keepdim, _at_ranks(lines, rank))


@operator
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the lower middle element, or NaN if there is one. With `dim`, return values and indices along it."""
    return _median("median", input, dim, keepdim)


@operator
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """As `median`, of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@operator
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> return_types.mode:
    """Return the least of the most frequent values along `dim`, and the last position at which it occurs."""
    values, positions = sort(_lines("mode", input, dim).detach())
    repeats = ops.arange(values.shape[-1], device=input.device) - ops.searchsorted(values, values)
    longest = repeats.masked_fill(values != values, 0).argmax(-1, keepdim=True)
    return _picked("mode", input, dim, keepdim, positions.gather(-1, longest))


def _fractions(name: str, q: Tensor | float, x: Tensor) -> Tensor:
    if x.dtype not in (dtypes.float32, dtypes.float64) or not x.numel():
        raise RuntimeError(f"{name}: expected a float32 or float64 tensor that is not empty, but got {x._type}.")
    fractions = q if isinstance(q, Tensor) else x.new_full((), q)
    if fractions.ndim > 1 or fractions.dtype is not x.dtype:
        raise RuntimeError(f"{name}: q must be a number or a vector of {x.dtype}, but got {fractions._type}.")
    Assert(f"{name}: q must be in the range [0, 1].")((fractions >= 0) & (fractions <= 1))
    return fractions


def _quantile(name: str, x: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
    if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
        raise RuntimeError(
            f"{name}: interpolation must be linear, midpoint, {', '.join(_ROUNDINGS)}: {interpolation!r}."
        )
    fractions = _fractions(name, q, x)
    values = sort(x.flatten() if dim is None else _lines(name, x, dim)).values
    numbers, last = (values == values).sum(-1, keepdim=True), values.shape[-1] - 1
    # float32 tells ranks apart only up to 2 ** 24.
    ranks = (fractions.double() if last >= 1 << 24 else fractions).reshape(-1) * (numbers - 1).clamp_min(0)
    if name == "quantile":
        ranks = ranks.masked_fill(numbers <= last, last)

    if interpolation in _ROUNDINGS:
        result = values.gather(-1, getattr(ranks, _ROUNDINGS[interpolation])().long())
    else:
        below = ranks.long()
        share = (ranks - below).to(x.dtype) if interpolation == "linear" else 0.5
        result = values.gather(-1, below).lerp(values.gather(-1, ranks.ceil().long()), share)
    reduced = range(x.ndim) if dim is None else [wrap_dim(name, dim, x.ndim)]
    shape = [1 if at in reduced else size for at, size in enumerate(x.shape) if keepdim or at not in reduced]
    return result.movedim(-1, 0).reshape((*fractions.shape, *shape))


@operator
def quantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """Return the value a fraction `q` of the way through the sorted elements. A vector `q` adds a first dimension."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@operator
def nanquantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """As `quantile`, of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
