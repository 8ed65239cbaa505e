"""Helpers for writing a distribution."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame._core import dtypes
from evenflame._core.grad_mode import enable_grad
from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Make tensors of one shape. Numbers take the dtype of the first tensor, or else the default one."""
    if not all(isinstance(x, (Tensor, Real)) for x in values):
        raise ValueError(f"expected tensors or numbers, but got {[type(x).__name__ for x in values]}.")
    first = next((x for x in values if isinstance(x, Tensor)), None)
    like = {"dtype": dtypes.get_default_dtype()} if first is None else {"dtype": first.dtype, "device": first.device}
    return tuple(ops.broadcast_tensors(*(x if isinstance(x, Tensor) else ops.tensor(x, **like) for x in values)))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities off 0 and 1, so that their logarithms are finite."""
    margin = finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


class lazy_property(cached_property[Any]):
    """An attribute that is computed on first use, with gradients on, as later uses may need them."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        super().__init__(enable_grad()(wrapped))
