"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._arithmetic import Value, fma, select
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, counter
from evenflame.optim.optimizer import ParamsT

__all__ = ["ASGD"]


def _asgd(parameter: Value, grad: Value, mean: Value, keep: Value, eta: Value, mu: Value) -> tuple[Value, ...]:
    parameter = fma(grad, -eta, parameter * keep)
    return parameter, select(mu == 1, parameter, average(mean, parameter, mu))


_ASGD = FusedRule("asgd", _asgd, "ax")


class ASGD(Stepwise):
    """Descend at a falling rate, and from step `t0` on keep the parameters' mean in the state "ax".

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        lambd: how fast the parameters and the rate decay.
        alpha: the power in the rate's decay.
        t0: the step at which averaging starts.
        weight_decay: the factor by which each parameter is added to its gradient.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.ASGD([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.8000, 0.8000])
    """

    _differentiable_settings = ("weight_decay",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _advance(self, parameters: list[Tensor], group: Group) -> list[tuple[float, float]]:
        stages, lr = [], group["lr"]
        for parameter, step in zip(parameters, super()._advance(parameters, group), strict=True):
            state = self.state[parameter]
            stages.append((float(state.get("eta", lr)), float(state.get("mu", 1))))
            state["eta"] = counter(lr / scalar_math.pow(1 + group["lambd"] * lr * step, group["alpha"]))
            state["mu"] = counter(1 / max(1, step - group["t0"]))
        return stages

    def _update(self, parameters: list[Tensor], group: Group, stage: tuple[float, float]) -> None:
        eta, mu = stage
        self._apply(_ASGD, parameters, group, 1 - group["lambd"] * eta, eta, mu)
