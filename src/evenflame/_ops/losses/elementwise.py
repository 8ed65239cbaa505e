"""Losses that compare each element with its own target."""

from __future__ import annotations

import math
import warnings

from evenflame._codegen.builder import Value, fma, maximum, select
from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._ops.assertions import Assert
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.losses.base import check_same_shape, chosen_reduction, reduced
from evenflame._ops.pointwise import Pointwise, floating
from evenflame._ops.reductions.base import widened

_LEAST_LOGARITHM = -100.0
_LOG_OF_TWO_PI = 1.8378770664093453

SQUARED_ERROR_SLOPE: Pointwise = Pointwise(
    "squared_error_slope",
    lambda x, y, factor: (x - y) * (factor * 2),
    lambda grad, factor: grad * (factor * 2),
    lambda grad, factor: grad * (factor * -2),
    lambda grad, x, y: SQUARED_ERROR_SLOPE(x, y, grad),
    promotion=floating,
)
SQUARED_ERROR = Pointwise(
    "squared_error",
    lambda x, y: (x - y) * (x - y),
    lambda grad, x, y: SQUARED_ERROR_SLOPE(x, y, grad),
    lambda grad, x, y: SQUARED_ERROR_SLOPE(y, x, grad),
    promotion=floating,
)
HUBER = Pointwise(
    "huber",
    lambda error, delta: select(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta)),
    lambda grad, error, delta: grad * error.clamp(-delta, delta),
    None,
    promotion=floating,
)


def _binary_cross_entropy(p: Value, y: Value) -> Value:
    log_p, log_rest = maximum(_LEAST_LOGARITHM, functions.log(p)), maximum(_LEAST_LOGARITHM, functions.log1p(-p))
    return (y - 1) * log_rest - y * log_p


BINARY_CROSS_ENTROPY = Pointwise(
    "binary_cross_entropy",
    _binary_cross_entropy,
    lambda grad, p, y: grad * (p - y) / ((1 - p) * p).clamp_min(1e-12),
    lambda grad, p: grad * ((-p).log1p() - p.log()),
    promotion=floating,
    cost=30,
)
LOGISTIC_LOSS = Pointwise(
    "logistic_loss",
    lambda x, y: fma(-x, y, maximum(0, x)) + functions.log1p(functions.exp_of_nonpositive(-abs(x))),
    lambda grad, x, y: grad * (x.sigmoid() - y),
    lambda grad, x: -grad * x,
    promotion=floating,
    cost=25,
)
"""The cross entropy of `sigmoid(x)` against `y`."""


def _pair(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    if input.shape != target.shape:
        message = f"{name}: input {list(input.shape)} and target {list(target.shape)} differ in shape, and broadcast."
        warnings.warn(f"{message} That is rarely meant.", UserWarning, stacklevel=3)
    return widened(input), widened(target)


def _weighted(name: str, losses: Tensor, input: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    check_same_shape(name, input, weight, "weight")
    return losses * weight


@overridable
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return `(input - target) ** 2`. With `weight`, a mean is the weighted one.

    Args:
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An input and a target of one shape.

    Example:
        >>> F.mse_loss(ef.tensor([1.0, 4.0]), ef.tensor([1.5, 1.0]))
        tensor(4.6250)
    """
    losses = _weighted("mse_loss", SQUARED_ERROR(*_pair("mse_loss", input, target)), input, weight)
    return reduced("mse_loss", losses, chosen_reduction(reduction, size_average, reduce), input, target, weights=weight)


@in_one_pass
def _absolute_error(input: Tensor, target: Tensor) -> Tensor:
    return (input - target).abs()


@in_one_pass
def _huber(input: Tensor, target: Tensor, delta: float) -> Tensor:
    return HUBER(input - target, delta)


@in_one_pass
def _smooth_l1(input: Tensor, target: Tensor, beta: float) -> Tensor:
    return HUBER(input - target, beta) / beta


@overridable
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return `abs(input - target)`. With `weight`, a mean is the weighted one."""
    losses = _weighted("l1_loss", _absolute_error(*_pair("l1_loss", input, target)), input, weight)
    return reduced("l1_loss", losses, chosen_reduction(reduction, size_average, reduce), input, target, weights=weight)


@overridable
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Return half the squared error up to `delta`, continued as a straight line."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, but got {delta}.")
    losses = _huber(*_pair("huber_loss", input, target), delta)
    return reduced("huber_loss", _weighted("huber_loss", losses, input, weight), reduction, input, target)


@overridable
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Return `huber_loss` with `delta=beta`, over `beta`. At 0 that is `l1_loss`."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but got {beta}.")
    pair = _pair("smooth_l1_loss", input, target)
    losses = _smooth_l1(*pair, beta) if beta else _absolute_error(*pair)
    return reduced("smooth_l1_loss", losses, chosen_reduction(reduction, size_average, reduce), input, target)


@overridable
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `-target * log(input) - (1 - target) * log(1 - input)`, with each logarithm at least -100."""
    name = "binary_cross_entropy"
    check_same_shape(name, input, target)
    for role, x in (("input", input), ("target", target)):
        Assert(f"{name}: all elements of {role} should be between 0 and 1.")((x >= 0) & (x <= 1))
    losses = BINARY_CROSS_ENTROPY(widened(input), widened(target))
    losses = losses if weight is None else losses * weight.expand(input.shape)
    return reduced(name, losses, chosen_reduction(reduction, size_average, reduce), input)


@overridable
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return `binary_cross_entropy(sigmoid(input), target)` without overflow. `pos_weight` scales the first term.

    Args:
        weight: a factor for each element, which broadcasts.
        pos_weight: a factor for the positive term, usually one for each class.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Logits and targets in [0, 1], of one shape.

    Example:
        >>> F.binary_cross_entropy_with_logits(ef.tensor([2.0, -1.0]), ef.tensor([1.0, 0.0]))
        tensor(0.2201)
    """
    name = "binary_cross_entropy_with_logits"
    check_same_shape(name, input, target)
    x, y = widened(input), widened(target)
    losses = LOGISTIC_LOSS(x, y)
    if pos_weight is not None:
        losses = losses + (widened(pos_weight) - 1) * y * LOGISTIC_LOSS(x, 1.0)
    losses = losses if weight is None else losses * weight
    return reduced(name, losses, chosen_reduction(reduction, size_average, reduce), input, target)


@overridable
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return `log(1 + exp(-target * input))`, for targets of 1 and -1."""
    losses = LOGISTIC_LOSS(widened(input) * target, 1.0)
    return reduced("soft_margin_loss", losses, chosen_reduction(reduction, size_average, reduce), input)


@overridable
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean over the last dimension of `binary_cross_entropy_with_logits`."""
    losses = LOGISTIC_LOSS(widened(input), widened(target))
    losses = (losses if weight is None else losses * weight).mean(-1)
    return reduced("multilabel_soft_margin_loss", losses, chosen_reduction(reduction, size_average, reduce), input)


@overridable
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Return `target * (log(target) - input)`. The reduction "batchmean" gives the divergence of one sample.

    Args:
        input: log-probabilities.
        target: probabilities, of the same shape.
        log_target: whether the target is log-probabilities too.
        reduction: "batchmean", "sum", "mean" or "none".

    Example:
        >>> F.kl_div(ef.tensor([[0.5, 0.5]]).log(), ef.tensor([[0.9, 0.1]]), reduction="batchmean")
        tensor(0.3681)
    """
    x, y, reduction = widened(input), widened(target), chosen_reduction(reduction, size_average, reduce)
    losses = y.exp() * (y - x) if log_target else y * (y.masked_fill(y == 0, 1).log() - x)
    if reduction == "batchmean":
        losses, reduction = losses.sum() / (input.shape[0] if input.ndim else 1), "none"
    return reduced("kl_div", losses, reduction, input, target)


@overridable
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `rate - target * log(rate)`. `full` adds Stirling's approximation of `log(target!)` above 1."""
    x, y = widened(input), widened(target)
    losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
    if full:
        count = y.clamp_min(1)
        losses = losses + ops.where(y > 1, count * count.log() - count + 0.5 * (2 * math.pi * count).log(), 0)
    return reduced("poisson_nll_loss", losses, chosen_reduction(reduction, size_average, reduce), input, target)


FLOORED = Pointwise("floored", lambda x, least: maximum(least, x), lambda grad: grad, None, promotion=floating)
"""A lower bound that the gradient ignores."""


@overridable
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Return `(log(var) + (input - target) ** 2 / var) / 2`, with `var` at least `eps`. `full` adds the constant."""
    name = "gaussian_nll_loss"
    var = var if isinstance(var, Tensor) else input.new_full((), var).expand(input.shape)
    if var.shape != input.shape and var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    if var.ndim != input.ndim or any(size not in (1, own) for size, own in zip(var.shape, input.shape, strict=True)):
        raise ValueError(f"{name}: var has shape {list(var.shape)}, which does not suit input {list(input.shape)}.")
    Assert(f"{name}: var has negative entries.", is_value_error=True)(~(var < 0))
    var = FLOORED(widened(var), eps)
    losses = 0.5 * (var.log() + SQUARED_ERROR(widened(input), widened(target)) / var)
    return reduced(name, losses + 0.5 * _LOG_OF_TWO_PI if full else losses, reduction, input, target)
