"""Counting values in bins. Weights are added in the order of the input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.operators import decomposed, function, operator, ops
from evenflame._core.tensor import Tensor
from evenflame._ops import return_types
from evenflame._ops.assertions import Assert
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.gathering import Scatter
from evenflame._ops.reductions.base import check_floating, widened


@decomposed
def _totals(name: str, positions: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    terms = positions.new_ones((), dtype=dtypes.int64).expand(positions.shape) if weights is None else weights.detach()
    return Scatter(name, 0, "sum")(terms.new_zeros(bins), positions, terms)


@operator
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Return how often each of 0, 1, 2... occurs in a vector, or the sum of its `weights`.

    Args:
        minlength: the least length of the result.

    Example:
        >>> ef.tensor([0, 2, 2]).bincount(minlength=4)
        tensor([1, 0, 2, 0])
    """
    if input.ndim != 1 or (input.numel() and (input.is_floating_point() or input.dtype is dtypes.bool)):
        raise RuntimeError(f"bincount: expected a vector of integers, but got {input._type}.")
    if minlength < 0 or (weights is not None and weights.shape != input.shape):
        raise RuntimeError("bincount: minlength must not be negative, and weights must be as long as the input.")
    if not input.numel():
        return input.new_zeros(minlength, dtype=dtypes.int64)
    if weights is not None and weights.dtype is not dtypes.float32:
        weights = weights.double()
    return _totals("bincount", input.long(), weights, max(int(input.max()) + 1, minlength))


@decomposed
def _outer_edges(name: str, x: Tensor, bins: int, limits: Sequence[float] | None) -> tuple[Tensor, Tensor]:
    """`limits`, or else those of the values."""
    if bins <= 0:
        raise RuntimeError(f"{name}: bins must be positive, but got {bins}.")
    low, high = x.aminmax() if limits is None else (x.new_full((), limit) for limit in limits)
    Assert(f"{name}: the range must be finite, and must not fall.")(low.isfinite() & high.isfinite() & (low <= high))
    return low, high


@operator
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in `bins` equal bins from `min` to `max`, or if those are equal over all values."""
    check_floating("histc", input, NotImplementedError)
    x = widened(input.detach()).flatten()
    low, high = _outer_edges("histc", x, bins, None if min == max and x.numel() else (min, max))
    low, high = low - (low == high).to(x.dtype), high + (low == high)
    return _totals("histc", _bin_of(x, low, high, bins), None, bins + 1)[:-1].to(input.dtype)


@in_one_pass
def _bin_of(x: Tensor, low: Tensor, high: Tensor, bins: int) -> Tensor:
    """One more bin takes what lies outside."""
    return ((x - low) * bins / (high - low)).long().clamp_max(bins - 1).where((x >= low) & (x <= high), bins)


@operator
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogram:
    """Return the counts in bins, and their edges. `bins` is the edges, or how many equal bins share `range`."""
    if weight is not None and weight.shape != input.shape:
        raise RuntimeError(f"histogram: weight must be {input._type}, as the input is, but got {weight._type}.")
    totals, (edges,) = _in_boxes("histogram", input.reshape(input.numel(), 1), [bins], range, weight, density)
    return return_types.histogram(totals, edges)


@function
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogramdd:
    """As `histogram`, for points whose coordinates are the last dimension. `range` has two numbers for each."""
    if input.ndim < 2 or (weight is not None and weight.shape != input.shape[:-1]):
        raise RuntimeError(f"histogramdd: expected rows of coordinates, and a weight for each, but got {input._type}.")
    listed = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    return return_types.histogramdd(*_in_boxes("histogramdd", input.flatten(0, -2), listed, range, weight, density))


def _edges(name: str, x: Tensor, bins: Tensor | int, limits: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Tensor):
        low, high = map(float, _outer_edges(name, x, bins, limits or (None if x.numel() else (0, 1))))
        return ops.linspace(low - (low == high) / 2, high + (low == high) / 2, bins + 1, dtype=x.dtype)
    if bins.ndim != 1 or len(bins) < 2 or limits is not None:
        raise RuntimeError(f"{name}: edges must be a vector of two or more, without a range, but got {bins._type}.")
    return bins.detach().clone()


def _in_boxes(
    name: str, points: Tensor, bins: Sequence[Any], limits: Any, weight: Tensor | None, density: bool
) -> tuple[Tensor, tuple[Tensor, ...]]:
    check_floating(name, points, NotImplementedError)
    if len(bins) != (rank := points.shape[1]) or (limits is not None and len(limits) != 2 * rank):
        raise RuntimeError(f"{name}: expected bins, and two numbers of any range, for each of {rank} coordinates.")
    if weight is not None and weight.dtype is not points.dtype:
        raise RuntimeError(f"{name}: weight must be {points.dtype}, as the input is, but got {weight.dtype}.")
    points, limit_pairs = points.detach(), [limits and limits[2 * at : 2 * at + 2] for at in range(rank)]
    edges = tuple(_edges(name, *given) for given in zip(points.unbind(1), bins, limit_pairs, strict=True))
    return _box_totals(name, points, edges, weight, bool(density)), edges


@decomposed
def _box_totals(name: str, points: Tensor, all_edges: Sequence[Tensor], weight: Tensor | None, density: bool) -> Tensor:
    boxes = points.new_zeros(len(points), dtype=dtypes.int64)
    inside, volumes = boxes == 0, points.new_ones(())
    for x, edges in zip(points.unbind(1), all_edges, strict=True):
        # The last bin holds its right edge too.
        boxes = boxes * (len(edges) - 1) + ops.searchsorted(edges[1:-1], x, right=True)
        inside, volumes = inside & (x >= edges[0]) & (x <= edges[-1]), volumes.unsqueeze(-1) * edges.diff()
    count, weights = volumes.numel(), None if weight is None else weight.flatten()
    totals = _totals(name, boxes.where(inside, count), weights, count + 1)[:-1].to(points.dtype).view(volumes.shape)
    return totals / totals.sum() / volumes if density else totals
