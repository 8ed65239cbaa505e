"""Derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import function, ops
from evenflame._core.shapes import Dims, wrap_dims
from evenflame._core.tensor import Tensor


def _on_even_steps(y: Tensor, step: float, edge_order: int) -> Sequence[Tensor]:
    first, last = y[..., 1:2] - y[..., :1], y[..., -1:] - y[..., -2:-1]
    inner = (y[..., 2:] - y[..., :-2]) / 2
    if edge_order == 2:
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return [part / step for part in (first, inner, last)]


def _at_coordinates(y: Tensor, coordinates: Tensor, edge_order: int) -> Sequence[Tensor]:
    """The slopes of the parabolas through each three neighbours."""
    if coordinates.shape != y.shape[-1:]:
        raise RuntimeError(f"gradient: expected {y.shape[-1]} coordinates, but got shape {list(coordinates.shape)}.")
    gaps = coordinates.diff()
    slopes = y.diff() / gaps
    bends = slopes.diff() / (gaps[:-1] + gaps[1:])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * gaps[:1], last + bends[..., -1:] * gaps[-1:]
    return first, slopes[..., :-1] + bends * gaps[:-1], last


@function
def gradient(input: Tensor, *, spacing: Any = 1, dim: Dims = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Estimate the derivative along each of `dim`. `spacing` is a step, or for each a step or the coordinates."""
    dims = wrap_dims("gradient", dim, input.ndim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if len(spacings) != len(dims):
        raise RuntimeError(f"gradient: expected a spacing for each of {len(dims)} dimensions, not {len(spacings)}.")
    if edge_order not in (1, 2) or any(input.shape[at] <= edge_order for at in dims):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, and below the sizes of {list(input.shape)}.")
    if not (input.dtype.is_signed or input.dtype.is_complex):
        raise RuntimeError(f"gradient: the differences of {input.dtype} cannot be negative. Convert it with .float().")

    def along(at: int, steps: Any) -> Tensor:
        rule = _at_coordinates if isinstance(steps, Tensor) and steps.ndim else _on_even_steps
        return ops.cat([part.movedim(-1, at) for part in rule(input.movedim(at, -1), steps, edge_order)], at)

    return tuple(map(along, dims, spacings))
