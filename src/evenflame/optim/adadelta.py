"""Adadelta (Zeiler, 2012)."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.optim._arithmetic import Value, fma, sqrt
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average_square
from evenflame.optim.optimizer import ParamsT

__all__ = ["Adadelta"]


def _adadelta(
    parameter: Value, grad: Value, square: Value, delta_square: Value, lr: Value, rho: Value, rate: Value, eps: Value
) -> tuple[Value, ...]:
    square = average_square(square, grad, rho, rate)
    delta = sqrt((delta_square + eps) / (square + eps)) * grad
    return fma(delta, -lr, parameter), square, average_square(delta_square, delta, rho, rate)


_ADADELTA = FusedRule("adadelta", _adadelta, "square_avg", "acc_delta")


class Adadelta(Stepwise):
    """Scale the gradient by the size of recent steps over the size of recent gradients.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: a factor for each step.
        rho: how much of both averages each step keeps.
        eps: added inside both roots.
        weight_decay: the factor by which each parameter is added to its gradient.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.Adadelta([weight])
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9968, 0.9968])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._require("rho", rho, 0 <= rho <= 1, "must be in [0, 1]")
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            capturable=capturable,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        self._apply(_ADADELTA, parameters, group, group["lr"], group["rho"], 1 - group["rho"], group["eps"])
