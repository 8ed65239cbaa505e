"""NAdam (Dozat, 2016)."""

from __future__ import annotations

import math

from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._arithmetic import Value, fma, sqrt
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, average_square, counter
from evenflame.optim.optimizer import ParamsT

__all__ = ["NAdam"]


def _nadam(
    parameter: Value,
    grad: Value,
    mean: Value,
    square: Value,
    rate1: Value,
    beta2: Value,
    rate2: Value,
    of_grad: Value,
    of_mean: Value,
    unbias: Value,
    eps: Value,
) -> tuple[Value, ...]:
    mean, square = average(mean, grad, rate1), average_square(square, grad, beta2, rate2)
    return parameter - fma(grad, of_grad, mean * of_mean) / fma(sqrt(square), unbias, eps), mean, square


_NADAM = FusedRule("nadam", _nadam, "exp_avg", "exp_avg_sq")


class NAdam(Stepwise):
    """Adam with Nesterov's momentum.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        betas: how much of the averages of the gradient and of its square each step keeps.
        eps: added to the divisor.
        weight_decay: the factor by which each parameter is added to its gradient.
        momentum_decay: how fast the momentum rises to `betas[0]`.
        decoupled_weight_decay: shrink the parameters directly, and leave the gradient alone.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.NAdam([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.8944, 0.8944])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _advance(self, parameters: list[Tensor], group: Group) -> list[tuple[float, float]]:
        stages = []
        for parameter, step in zip(parameters, super()._advance(parameters, group), strict=True):
            state = self.state[parameter]
            state["mu_product"] = counter(float(state.get("mu_product", 1)) * _momentum(group, step))
            stages.append((step, state["mu_product"].item()))
        return stages

    def _update(self, parameters: list[Tensor], group: Group, stage: tuple[float, float]) -> None:
        (step, product), (beta1, beta2), lr = stage, group["betas"], group["lr"]
        mu, next_mu = _momentum(group, step), _momentum(group, step + 1)
        weights = lr * (1 - mu) / (1 - product), lr * next_mu / (1 - product * next_mu)
        unbias = 1 / math.sqrt(1 - scalar_math.pow(beta2, step))
        self._apply(_NADAM, parameters, group, 1 - beta1, beta2, 1 - beta2, *weights, unbias, group["eps"])


def _momentum(group: Group, step: float) -> float:
    return float(group["betas"][0]) * (1 - scalar_math.pow(0.96, step * group["momentum_decay"]) / 2)
