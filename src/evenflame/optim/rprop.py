"""Rprop (Riedmiller and Braun, 1993)."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.optim._arithmetic import Value, maximum, minimum, select
from evenflame.optim._stepwise import FusedRule, Group, Stepwise
from evenflame.optim.optimizer import ParamsT

__all__ = ["Rprop"]


def _rprop(
    parameter: Value,
    grad: Value,
    previous: Value,
    size: Value,
    shrink: Value,
    grow: Value,
    smallest: Value,
    largest: Value,
) -> tuple[Value, ...]:
    agreement = grad * previous
    size = minimum(maximum(size * select(agreement > 0, grow, select(agreement < 0, shrink, 1)), smallest), largest)
    grad = select(agreement < 0, 0, grad)
    return parameter - select(grad > 0, size, select(grad < 0, -size, 0)), grad, size


_RPROP = FusedRule("rprop", _rprop, "prev", "step_size")


class Rprop(Stepwise):
    """Step by the gradient's sign, further while that stays the same and less far when it flips.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the first size of each step.
        etas: the factors by which a step shrinks and grows.
        step_sizes: the least and the greatest step.
        foreach: changes nothing, since each step is one fused kernel. Nor does `capturable`.
        maximize: go up the gradient, and not down.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.Rprop([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9000, 0.9000])
    """

    _differentiable_settings = ()

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._require("etas", etas, 0 < etas[0] < 1 < etas[1], "must be positive and lie on either side of 1")
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        self._apply(_RPROP, parameters, group, *group["etas"], *group["step_sizes"], step_size=group["lr"])
