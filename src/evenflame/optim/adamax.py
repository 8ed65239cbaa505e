"""Adamax (Kingma and Ba, 2015)."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._arithmetic import Value, maximum
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average
from evenflame.optim.optimizer import ParamsT

__all__ = ["Adamax"]


def _adamax(
    parameter: Value, grad: Value, mean: Value, peak: Value, rate1: Value, beta2: Value, size: Value, eps: Value
) -> tuple[Value, ...]:
    mean, peak = average(mean, grad, rate1), maximum(peak * beta2, abs(grad) + eps)
    return parameter - size * mean / peak, mean, peak


_ADAMAX = FusedRule("adamax", _adamax, "exp_avg", "exp_inf")


class Adamax(Stepwise):
    """Adam, dividing by a decaying maximum of the gradient's size.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        betas: how much of the gradient's average, and of its maximum, each step keeps.
        eps: added to the divisor.
        weight_decay: the factor by which each parameter is added to its gradient.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.Adamax([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9000, 0.9000])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        beta1, beta2 = group["betas"]
        size = group["lr"] / (1 - scalar_math.pow(beta1, step))
        self._apply(_ADAMAX, parameters, group, 1 - beta1, beta2, size, group["eps"])
