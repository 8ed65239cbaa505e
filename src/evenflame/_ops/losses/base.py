"""What all losses share."""

from __future__ import annotations

import warnings

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame._kernels.cross_entropy import weighted
from evenflame._ops.pointwise import Pointwise

WEIGHTED: Pointwise = Pointwise("weighted", weighted, lambda grad, weight: WEIGHTED(grad, weight), None)
"""A product that is zero wherever its constant second factor is, even if the first is not finite."""


def chosen_reduction(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    """Read `reduction`, which the two deprecated arguments override."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
        warnings.warn(f"size_average and reduce are deprecated. Use reduction={reduction!r}.", stacklevel=3)
    return reduction


def reduced(name: str, losses: Tensor, reduction: str, *like: Tensor, weights: Tensor | None = None) -> Tensor:
    """Apply `reduction`, and round to the common type of `like`. A mean divides by the sum of any `weights`."""
    if reduction == "mean":
        losses = losses.mean() if weights is None else losses.sum() / weights.sum()
    elif reduction == "sum":
        losses = losses.sum()
    elif reduction != "none":
        raise ValueError(f"{name}: {reduction!r} is not a valid value for reduction. Use 'none', 'mean' or 'sum'.")
    dtype = like[0].dtype if len(like) == 1 else dtypes.promote_types(like[0].dtype, like[1].dtype)
    return losses.to(dtype) if dtype.is_floating_point else losses


def check_same_shape(name: str, input: Tensor, other: Tensor, role: str = "target") -> None:
    if other.shape != input.shape:
        raise ValueError(f"{name}: {role} has shape {list(other.shape)}, but the input has {list(input.shape)}.")
