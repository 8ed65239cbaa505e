"""Adam (Kingma and Ba, 2015), with AMSGrad (Reddi and others, 2018)."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.optim._arithmetic import Value, fma, maximum, power, sqrt
from evenflame.optim._borrowed import step_once
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, average_square
from evenflame.optim.optimizer import ParamsT

__all__ = ["Adam", "adam"]


def _adam(
    parameter: Value,
    grad: Value,
    mean: Value,
    square: Value,
    rate1: Value,
    beta2: Value,
    rate2: Value,
    size: Value,
    unbias: Value,
    eps: Value,
) -> tuple[Value, ...]:
    mean, square = average(mean, grad, rate1), average_square(square, grad, beta2, rate2)
    return parameter - size * mean / fma(sqrt(square), unbias, eps), mean, square


def _amsgrad(
    parameter: Value,
    grad: Value,
    mean: Value,
    square: Value,
    peak: Value,
    rate1: Value,
    beta2: Value,
    rate2: Value,
    size: Value,
    unbias: Value,
    eps: Value,
) -> tuple[Value, ...]:
    mean, square = average(mean, grad, rate1), average_square(square, grad, beta2, rate2)
    peak = maximum(peak, square)
    return parameter - size * mean / fma(sqrt(peak), unbias, eps), mean, square, peak


_ADAM, _AMSGRAD = (
    FusedRule("adam", _adam, "exp_avg", "exp_avg_sq"),
    FusedRule("amsgrad", _amsgrad, "exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
)


class Adam(Stepwise):
    """Step by the gradient's moving average over the root of its square's.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        betas: how much of the averages of the gradient and of its square each step keeps.
        eps: added to the divisor.
        weight_decay: the factor by which each parameter is added to its gradient.
        amsgrad: divide by the greatest average so far.
        foreach: changes nothing, since each step is one fused kernel. Nor do `fused` and `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.
        decoupled_weight_decay: shrink the parameters directly, and leave the gradient alone.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.Adam([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9000, 0.9000])
    """

    _differentiable_settings = ("lr", "weight_decay", "eps", "beta")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        beta1, beta2 = group["betas"]
        size, unbias = group["lr"] / (1 - power(beta1, step)), 1 / sqrt(1 - power(beta2, step))
        rule = _AMSGRAD if group["amsgrad"] else _ADAM
        self._apply(rule, parameters, group, 1 - beta1, beta2, 1 - beta2, size, unbias, group["eps"])


def adam(
    params: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    max_exp_avg_sqs: list[Tensor],
    state_steps: list[Tensor],
    *,
    beta1: float,
    beta2: float,
    **settings: Any,
) -> None:
    """Take one step of `Adam`, with its `settings`, on state that the caller keeps. `state_steps` count it."""
    if not all(isinstance(step, Tensor) for step in state_steps):
        raise RuntimeError("adam: state_steps must be tensors, since the step is counted in them.")
    states = {"exp_avg": exp_avgs, "exp_avg_sq": exp_avg_sqs, "step": state_steps}
    if settings.get("amsgrad"):
        states["max_exp_avg_sq"] = max_exp_avg_sqs
    step_once(Adam, params, grads, {"betas": (beta1, beta2), **settings}, **states)
