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
    """Descend at a falling rate, and from step `t0` on keep the parameters' mean in the state "ax"."""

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
