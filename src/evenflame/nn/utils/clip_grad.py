"""Limiting the size of gradients."""

from __future__ import annotations

from collections.abc import Iterable

from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]

_Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: _Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: _Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


@no_grad()
def get_total_norm(
    tensors: _Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """Return the norm of all the tensors' elements together."""
    norms = [x.norm(float(norm_type)) for x in _listed(tensors)]
    total = ops.stack(norms).norm(float(norm_type)) if norms else ops.tensor(0.0)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the total norm of order {norm_type} is non-finite, so it cannot be clipped.")
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: _Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale gradients whose norm is `total_norm` down to `max_norm`, if they exceed it."""
    scale = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
    for grad in _gradients(parameters):
        grad.mul_(scale)


def clip_grad_norm_(
    parameters: _Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that together their norm is at most `max_norm`, and return what it was.

    Args:
        norm_type: the order of the norm.
        error_if_nonfinite: raise if the norm is infinite or NaN.

    Example:
        >>> x = nn.Parameter(ef.zeros(2))
        >>> x.grad = ef.tensor([3.0, 4.0])
        >>> nn.utils.clip_grad_norm_([x], max_norm=1.0), x.grad
        (tensor(5.), tensor([0.6000, 0.8000]))
    """
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@no_grad()
def clip_grad_value_(parameters: _Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to [-clip_value, clip_value]."""
    for grad in _gradients(parameters):
        grad.clamp_(-float(clip_value), float(clip_value))
