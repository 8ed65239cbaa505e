"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from __future__ import annotations

from evenflame._codegen.builder import Value, fma, select
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, counter
from evenflame.optim.optimizer import ParamsT

__all__ = ["ASGD"]


def _asgd(parameter: Value, grad: Value, mean: Value, keep: Value, eta: Value, mu: Value) -> tuple[Value, ...]:
    parameter = fma(grad, -eta, parameter * keep)
    return parameter, select(mu == 1, parameter, average(mean, parameter, mu))


_ASGD = FusedRule("asgd", _asgd, 1)


class ASGD(Stepwise):
    """Descend at a falling rate, and from step `t0` on keep the parameters' mean in the state "ax"."""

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

    def _update(self, parameter: Tensor, group: Group) -> None:
        step, state, lr, lambd = self._advance(parameter), self.state[parameter], group["lr"], group["lambd"]
        eta, mu = float(state.get("eta", lr)), float(state.get("mu", 1))
        _ASGD(parameter, group, self._buffers(parameter, "ax"), 1 - lambd * eta, eta, mu)
        state["eta"] = counter(lr / scalar_math.pow(1 + lambd * lr * step, group["alpha"]))
        state["mu"] = counter(1 / max(1, step - group["t0"]))
