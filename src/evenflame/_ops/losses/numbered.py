"""The losses of the top level, whose `reduction` is 0 for none, 1 for the mean and 2 for the sum."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.operators import operator
from evenflame._core.tensor import Tensor
from evenflame._ops.losses import ctc, elementwise, margins

_REDUCTIONS = {0: "none", 1: "mean", 2: "sum"}


def _publish(loss: Callable[..., Tensor], parameters: str) -> None:
    name, order = loss.__name__, parameters.split(", ")

    def definition(*arguments: Any, **keywords: Any) -> Tensor:
        if len(arguments) > len(order):
            raise TypeError(f"{name}: expected at most the arguments {parameters}.")
        given = dict(**dict(zip(order, arguments, strict=False)), **keywords)
        number = given.pop("reduction", 1)
        if number not in _REDUCTIONS:
            raise ValueError(f"{name}: reduction must be 0, 1 or 2, but got {number!r}.")
        return loss(**given, reduction=_REDUCTIONS[number])

    definition.__doc__ = f"`nn.functional.{name}` of `({parameters})`, with the reduction given by number."
    operator(method=False, name=name)(definition)


_publish(ctc.ctc_loss, "log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity")
_publish(elementwise.binary_cross_entropy_with_logits, "input, target, weight, pos_weight, reduction")
_publish(elementwise.kl_div, "input, target, reduction")
_publish(elementwise.poisson_nll_loss, "input, target, log_input, full, eps, reduction")
_publish(margins.cosine_embedding_loss, "input1, input2, target, margin, reduction")
_publish(margins.hinge_embedding_loss, "input, target, margin, reduction")
_publish(margins.margin_ranking_loss, "input1, input2, target, margin, reduction")
_publish(margins.triplet_margin_loss, "anchor, positive, negative, margin, p, eps, swap, reduction")
