"""Losses that want one score or distance to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._core import dtypes
from evenflame._core.operators import decomposed, ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.assertions import Assert
from evenflame._ops.eager import is_eager
from evenflame._ops.fusion import call_in_one_pass, in_one_pass
from evenflame._ops.gathering import Gather
from evenflame._ops.losses.base import chosen_reduction, reduced
from evenflame._ops.reductions.base import widened
from evenflame._ops.reductions.norms import pairwise_distance


def _check_ranks(name: str, *tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        shapes = ", ".join(str(list(x.shape)) for x in tensors)
        raise RuntimeError(f"{name}: the tensors must have equally many dimensions, but have shapes {shapes}.")


@overridable
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    x = widened(input)
    losses = ops.where(target != 1, (margin - x).clamp_min(0), 0) + ops.where(target != -1, x, 0)
    return reduced("hinge_embedding_loss", losses, chosen_reduction(reduction, size_average, reduce), input)


@overridable
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `max(0, margin - target * (input1 - input2))`."""
    _check_ranks("margin_ranking_loss", input1, input2, target)
    losses = (-target * (widened(input1) - input2) + margin).clamp_min(0)
    return reduced("margin_ranking_loss", losses, chosen_reduction(reduction, size_average, reduce), input1, input2)


@overridable
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    name = "cosine_embedding_loss"
    if target.ndim > 1 or {input1.ndim, input2.ndim} != {target.ndim + 1}:
        raise RuntimeError(
            f"{name}: expected two matrices and a vector, or two vectors and a number, "
            f"but got {input1._type}, {input2._type} and {target._type}."
        )
    x, y = widened(input1), widened(input2)
    cosine = (x * y).sum(-1) / (((x * x).sum(-1) + 1e-12) * ((y * y).sum(-1) + 1e-12)).sqrt()
    losses = ops.where(target == 1, 1 - cosine, ops.where(target == -1, (cosine - margin).clamp_min(0), 0))
    return reduced(name, losses, chosen_reduction(reduction, size_average, reduce), input1, input2)


@overridable
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `max(0, margin + d(anchor, positive) - d(anchor, negative))`. `swap` lets `positive` be the anchor."""
    name, distance = "triplet_margin_loss", distance_function or pairwise_distance
    if margin <= 0:
        raise ValueError(f"{name}: margin must be greater than 0, but got {margin}.")
    _check_ranks(name, anchor, positive, negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced(name, (margin + widened(near) - far).clamp_min(0), reduction, near, far)


@overridable
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with `pairwise_distance`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda x, y: pairwise_distance(x, y, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(reduction, size_average, reduce),
    )


def _score_matrix(name: str, input: Tensor, target: Tensor) -> Tensor:
    if input.ndim > 2 or 0 in input.shape[-1:] or target.dtype is not dtypes.int64:
        raise RuntimeError(
            f"{name}: expected a vector or matrix of scores and int64 labels, but got {input._type} and {target._type}."
        )
    return ops.atleast_2d(widened(input))


def _hinge(x: Tensor) -> Tensor:
    return x.masked_fill(x <= 0, 0)


@in_one_pass
def _shortfalls(x: Tensor, offsets: Tensor) -> Tensor:
    return _hinge(offsets + x)


@overridable
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the sum over the other classes of `max(0, margin - input[target] + input) ** p`, over the class count."""
    name = "multi_margin_loss"
    if p not in (1, 2) or (weight is not None and weight.ndim != 1):
        raise ValueError(f"{name}: p must be 1 or 2 and weight a vector, but got {p=} and {weight=}.")
    x = _score_matrix(name, input, target)
    if target.ndim > 1 or target.numel() != len(x) or (weight is not None and len(weight) != x.shape[1]):
        raise RuntimeError(f"{name}: {input._type} needs a label for each sample and a weight for each class.")
    labels = target.reshape(-1, 1)
    shortfalls = _shortfalls(x, margin - Gather(name, 1)(x, labels)).scatter(1, labels, 0)
    losses = (shortfalls if p == 1 else shortfalls.square()).mean(1)
    losses = losses if weight is None else losses * weight.take(target)
    losses = losses.view(target.shape if input.ndim < 2 else -1)
    return reduced(name, losses, chosen_reduction(reduction, size_average, reduce), input)


@overridable
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """As `multi_margin_loss`, for each label that a sample lists before its first -1, against the unlisted classes."""
    name = "multilabel_margin_loss"
    x, labels = _score_matrix(name, input, target), ops.atleast_2d(target)
    if labels.shape != x.shape:
        raise RuntimeError(f"{name}: target {list(target.shape)} must have the shape of input {list(input.shape)}.")
    listed, labels, longest = _listed_labels(name, labels)
    # Most places list no label. They would only add zeros to the ends of the sums.
    losses = _multilabel_losses(x, listed, labels, int(longest) if is_eager(x, listed) else None)
    return reduced(name, losses.view(input.shape[:-1]), chosen_reduction(reduction, size_average, reduce), input)


@decomposed
def _listed_labels(name: str, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which places list a label, the labels with 0 for -1, and the length of the longest list."""
    Assert(f"{name}: a label is out of range.")((labels >= -1) & (labels < labels.shape[1]))
    listed = (labels < 0).cumsum(1) == 0
    return listed, labels.clamp_min(0), listed.any(0).sum()


def _counted_shortfalls(x: Tensor, offsets: Tensor, listed: Tensor, unlisted: Tensor) -> Tensor:
    return ops.where(listed & unlisted, _hinge(offsets + x), 0)


@decomposed
def _multilabel_losses(x: Tensor, listed: Tensor, labels: Tensor, longest: int | None) -> Tensor:
    if longest is not None:
        listed, labels = listed[:, :longest], labels[:, :longest]
    unlisted = ~listed.new_zeros(x.shape).scatter_add(1, labels, listed)
    offsets = 1 - x.gather(1, labels).unsqueeze(2)
    terms = x.unsqueeze(1), offsets, listed.unsqueeze(2), unlisted.unsqueeze(1)
    return call_in_one_pass(_counted_shortfalls, *terms).sum((1, 2)) / x.shape[1]
