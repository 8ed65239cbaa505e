"""Differences, integrals and covariances of sampled values."""

from __future__ import annotations

from evenflame._core import dtypes
from evenflame._core.operators import function, operator, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.assertions import Assert
from evenflame._ops.fusion import call_in_one_pass
from evenflame._ops.reductions.fused import sum_in_one_pass


def _neighbours(name: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last along `dim`, and all but the first."""
    size = x.shape[x._existing_dim(name, dim)]
    count = max(size - 1, 0)
    return x.narrow(dim, 0, count), x.narrow(dim, size - count, count)


@operator
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Return each element minus the one before it, `n` times over, after joining `prepend` and `append` on."""
    if n < 0 or not input.ndim:
        raise RuntimeError(f"diff: needs n >= 0 and a dimension, but got {n=} and shape {list(input.shape)}.")
    parts = [part for part in (prepend, input, append) if part is not None]
    if not n or (len(parts) == 1 and not input.size(dim)):
        return input.clone()
    x = ops.cat(parts, dim) if len(parts) > 1 else input
    for _ in range(min(n, x.size(dim))):
        before, after = _neighbours("diff", x, dim)
        x = after ^ before if x.dtype is dtypes.bool else after - before
    return x


def _scaled_sum(x: Tensor, y: Tensor, factor: float) -> Tensor:
    return (x + y) * factor


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """Their areas, with `dim` last."""
    if y.dtype is dtypes.bool or (x is not None and dx is not None):
        raise RuntimeError(f"{name}: needs numbers, spaced by either x or dx.")
    before, after = _neighbours(name, y, dim)
    if x is None:
        return call_in_one_pass(_scaled_sum, before, after, 0.5 if dx is None else dx / 2).movedim(dim, -1)
    heights = (before + after).movedim(dim, -1)
    if x.ndim == 1 and len(x) != y.size(dim):
        raise RuntimeError(f"{name}: there are {len(x)} places for {y.size(dim)} values.")
    places = x if x.ndim == 1 else x[(None,) * (y.ndim - x.ndim)].movedim(dim, -1)
    return heights * diff(places) / 2


@operator(method=False, aliases=["trapz"])
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """Integrate values that lie at the places `x`, or `dx` apart, along straight lines between them."""
    if x is None and y.dtype is not dtypes.bool:
        terms = *_neighbours("trapezoid", y, dim), 0.5 if dx is None else dx / 2
        return sum_in_one_pass(_scaled_sum, terms, dim, keepdim=False)
    return _trapezoids("trapezoid", y, x, dx, dim).sum(-1)


@function
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """Return `trapezoid` up to each place but the first."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(-1).movedim(-1, dim).contiguous()


@operator
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Return the covariances of the rows. Each column counts `fweights` times, with an importance of `aweights`."""
    if input.ndim > 2 or input.dtype is dtypes.bool:
        raise RuntimeError(f"cov: expected numbers in at most two dimensions, but got {input._type}.")
    x = ops.atleast_2d(input if input.dtype._has_gradient else input.to(dtypes.get_default_dtype()))
    # With `aweights` the degrees of freedom are a difference, which may cancel.
    dtype, x = x.dtype, x if aweights is None else x.to(dtypes.promote_types(x.dtype, dtypes.float64))
    weights = x.real.new_ones(x.shape[1])
    for role, given, is_real in (("fweights", fweights, False), ("aweights", aweights, True)):
        if given is not None:
            if given.ndim > 1 or given.numel() != x.shape[1] or given.is_floating_point() != is_real:
                kind = "floats" if is_real else "integers"
                raise RuntimeError(f"cov: {role} must be {x.shape[1]} {kind}, but got {given._type}.")
            Assert(f"cov: {role} must not be negative.")(given >= 0)
            weights = weights * given
    total = weights.sum()
    freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).mH / freedom.clamp_min(0)).squeeze().to(dtype)


@operator
def corrcoef(input: Tensor) -> Tensor:
    """Return the correlation coefficients of the rows."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    spreads = covariances.diagonal().real.sqrt()
    ratios = covariances / spreads.unsqueeze(1) / spreads
    return ops.view_as_complex(ops.view_as_real(ratios).clamp(-1, 1)) if ratios.is_complex() else ratios.clamp(-1, 1)
