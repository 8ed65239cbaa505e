"""RAdam (Liu and others, 2020)."""

from __future__ import annotations

import math

from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._arithmetic import Value, select, sqrt
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, average_square
from evenflame.optim.optimizer import ParamsT

__all__ = ["RAdam"]


def _radam(
    parameter: Value,
    grad: Value,
    mean: Value,
    square: Value,
    rate1: Value,
    beta2: Value,
    rate2: Value,
    size: Value,
    adapts: Value,
    eps: Value,
) -> tuple[Value, ...]:
    mean, square = average(mean, grad, rate1), average_square(square, grad, beta2, rate2)
    return parameter - size * mean / select(adapts != 0, sqrt(square) + eps, 1), mean, square


_RADAM = FusedRule("radam", _radam, "exp_avg", "exp_avg_sq")


class RAdam(Stepwise):
    """Adam, using the gradient's square only as far as enough steps have been seen to trust it.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        betas: how much of the averages of the gradient and of its square each step keeps.
        eps: added to the divisor.
        weight_decay: the factor by which each parameter is added to its gradient.
        decoupled_weight_decay: shrink the parameters directly, and leave the gradient alone.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.RAdam([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.8000, 0.8000])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        beta1, beta2 = group["betas"]
        size, bias = group["lr"] / (1 - scalar_math.pow(beta1, step)), scalar_math.pow(beta2, step)
        longest = 2 / (1 - beta2) - 1
        length = longest - 2 * step * bias / (1 - bias)
        if adapts := length > 5:
            trust = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
            size *= math.sqrt(trust * (1 - bias))
        self._apply(_RADAM, parameters, group, 1 - beta1, beta2, 1 - beta2, size, adapts, group["eps"])
