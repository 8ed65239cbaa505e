"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.optim._arithmetic import Value, fma, sqrt
from evenflame.optim._stepwise import FusedRule, Group, Stepwise
from evenflame.optim.optimizer import ParamsT

__all__ = ["Adagrad"]


def _adagrad(parameter: Value, grad: Value, total: Value, lr: Value, eps: Value) -> tuple[Value, ...]:
    total = fma(grad, grad, total)
    return parameter - lr * grad / (sqrt(total) + eps), total


_ADAGRAD = FusedRule("adagrad", _adagrad, "sum")


class Adagrad(Stepwise):
    """Step by the gradient over the root of the sum of all its squares so far.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        lr_decay: the rate at step t is `lr / (1 + (t - 1) * lr_decay)`.
        weight_decay: the factor by which each parameter is added to its gradient.
        initial_accumulator_value: the first value of the sums.
        eps: added to the divisor.
        foreach: changes nothing, since each step is one fused kernel. Nor does `fused`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.Adagrad([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9000, 0.9000])
    """

    _takes_sparse_gradients = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        lr = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        self._apply(_ADAGRAD, parameters, group, lr, group["eps"], sum=group["initial_accumulator_value"])
