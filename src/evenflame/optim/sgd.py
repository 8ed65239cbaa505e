"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.optim._arithmetic import Value, fma, select
from evenflame.optim._borrowed import step_once
from evenflame.optim._stepwise import FusedRule, Group, Stepwise
from evenflame.optim.optimizer import ParamsT

__all__ = ["SGD", "sgd"]


def _plain(parameter: Value, grad: Value, lr: Value) -> tuple[Value, ...]:
    return (fma(grad, -lr, parameter),)


def _with_momentum(
    parameter: Value, grad: Value, velocity: Value, lr: Value, momentum: Value, rate: Value, nesterov: Value
) -> tuple[Value, ...]:
    velocity = fma(grad, rate, velocity * momentum)
    return fma(select(nesterov != 0, fma(velocity, momentum, grad), velocity), -lr, parameter), velocity


_PLAIN = FusedRule("sgd", _plain)
_WITH_MOMENTUM = FusedRule("sgd_momentum", _with_momentum, "momentum_buffer", moves_without_gradient=True)


class SGD(Stepwise):
    """Step against the gradient, or against a decaying sum of gradients if `momentum` is set.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        momentum: how much of the last step's direction each step keeps.
        dampening: the share of each new gradient that the momentum leaves out.
        weight_decay: the factor by which each parameter is added to its gradient.
        nesterov: look ahead along the momentum.
        maximize: go up the gradient, and not down.
        foreach: changes nothing, since each step is one fused kernel. Nor does `fused`.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.SGD([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.8000, 0.8000])
    """

    _takes_sparse_gradients = True
    _differentiable_settings = ("lr", "weight_decay", "momentum", "dampening")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        self._require(
            "nesterov", nesterov, not nesterov or (momentum > 0 and not dampening), "needs a momentum and no dampening"
        )
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )

    def _advance(self, parameters: list[Tensor], group: Group) -> list[bool]:
        if not (group["momentum"] and group["dampening"]):
            return [False] * len(parameters)
        return [self.state[parameter].get("momentum_buffer") is None for parameter in parameters]

    def _update(self, parameters: list[Tensor], group: Group, is_first: bool) -> None:
        if not group["momentum"]:
            return self._apply(_PLAIN, parameters, group, group["lr"])
        rate = 1 if is_first else 1 - group["dampening"]
        self._apply(_WITH_MOMENTUM, parameters, group, group["lr"], group["momentum"], rate, group["nesterov"])


def sgd(params: list[Tensor], d_p_list: list[Tensor], momentum_buffer_list: list[Any], **settings: Any) -> None:
    """Take one step of `SGD`, with its `settings`, on state that the caller keeps. A buffer that is None is made."""
    states = {"momentum_buffer": momentum_buffer_list} if settings.get("momentum") else {}
    step_once(SGD, params, d_p_list, settings, **states)
