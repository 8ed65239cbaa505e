"""Counting values in bins. Weights are added in the order of the input."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core import dtypes
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._ops import return_types
from evenflame._ops.assertions import Assert
from evenflame._ops.gathering import Scatter
from evenflame._ops.reductions.base import check_floating, widened


def _totals(name: str, positions: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    terms = positions.new_ones((), dtype=dtypes.int64).expand(positions.shape) if weights is None else weights.detach()
    return Scatter(name, 0, "sum")(terms.new_zeros(bins), positions, terms)


@operator
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Return how often each of 0, 1, 2... occurs in a vector, or the sum of its `weights`."""
    if input.ndim != 1 or (input.numel() and (input.is_floating_point() or input.dtype is dtypes.bool)):
        raise RuntimeError(f"bincount: expected a vector of integers, but got {input._type}.")
    if minlength < 0 or (weights is not None and weights.shape != input.shape):
        raise RuntimeError("bincount: minlength must not be negative, and weights must be as long as the input.")
    if not input.numel():
        return input.new_zeros(minlength, dtype=dtypes.int64)
    if weights is not None and weights.dtype is not dtypes.float32:
        weights = weights.double()
    return _totals("bincount", input.long(), weights, max(int(input.max()) + 1, minlength))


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
    positions = ((x - low) * bins / (high - low)).long().clamp_max(bins - 1).where((x >= low) & (x <= high), bins)
    return _totals("histc", positions, None, bins + 1)[:-1].to(input.dtype)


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
    check_floating("histogram", input, NotImplementedError)
    x = input.detach().flatten()
    if weight is not None and (weight.shape != input.shape or weight.dtype is not x.dtype):
        raise RuntimeError(f"histogram: weight must be {input._type}, as the input is, but got {weight._type}.")
    if not isinstance(bins, Tensor):
        low, high = map(float, _outer_edges("histogram", x, bins, range or (None if x.numel() else (0, 1))))
        bins = ops.linspace(low - (low == high) / 2, high + (low == high) / 2, bins + 1, dtype=x.dtype)
    elif bins.ndim != 1 or len(bins) < 2 or range is not None:
        raise RuntimeError(f"histogram: edges must be a vector of two or more, without a range, but got {bins._type}.")
    edges, count = bins.detach().clone(), len(bins) - 1
    # Places 0 and `count + 1` take what lies outside. The last bin holds its right edge too.
    positions = ops.searchsorted(edges, x, right=True).masked_fill(x == edges[-1], count)
    totals = _totals("histogram", positions, None if weight is None else weight.flatten(), count + 2)[1:-1].to(x.dtype)
    return return_types.histogram(totals / totals.sum() / (edges[1:] - edges[:-1]) if density else totals, edges)
