"""RMSprop (Tieleman and Hinton, 2012), centred as by Graves (2013)."""

from __future__ import annotations

import functools

from evenflame._core.tensor import Tensor
from evenflame.optim._arithmetic import Value, fma, sqrt
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, average_square
from evenflame.optim.optimizer import ParamsT

__all__ = ["RMSprop"]


def _rmsprop(has_momentum: bool, centered: bool, parameter: Value, grad: Value, *others: Value) -> tuple[Value, ...]:
    *buffers, lr, alpha, rate, eps, momentum = others
    variance = buffers[0] = average_square(buffers[0], grad, alpha, rate)
    if centered:
        mean = buffers[-1] = average(buffers[-1], grad, rate)
        variance = fma(mean, -mean, variance)
    direction = grad / (sqrt(variance) + eps)
    if has_momentum:
        direction = buffers[1] = fma(buffers[1], momentum, direction)
    return fma(direction, -lr, parameter), *buffers


def _variant(has_momentum: bool, centered: bool) -> FusedRule:
    names = ["square_avg"] + ["momentum_buffer"] * has_momentum + ["grad_avg"] * centered
    name = "rmsprop" + "_momentum" * has_momentum + "_centered" * centered
    return FusedRule(name, functools.partial(_rmsprop, has_momentum, centered), *names)


_VARIANTS = {(x, y): _variant(x, y) for x in (False, True) for y in (False, True)}


class RMSprop(Stepwise):
    """Step by the gradient over the root of its square's moving average, or of its variance if `centered`.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        alpha: how much of the average each step keeps.
        eps: added to the divisor.
        weight_decay: the factor by which each parameter is added to its gradient.
        momentum: how much of the last step's direction each step keeps.
        centered: subtract the square of the gradient's average.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.RMSprop([weight], lr=0.01)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9000, 0.9000])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        rule, alpha = _VARIANTS[group["momentum"] > 0, bool(group["centered"])], group["alpha"]
        self._apply(rule, parameters, group, group["lr"], alpha, 1 - alpha, group["eps"], group["momentum"])
