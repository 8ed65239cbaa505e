"""AdamW (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.optim.adam import Adam, adam
from evenflame.optim.optimizer import ParamsT

__all__ = ["AdamW", "adamw"]


class AdamW(Adam):
    """Adam, with weight decay that shrinks the parameters and stays out of the averages.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the learning rate.
        betas: how much of the averages of the gradient and of its square each step keeps.
        eps: added to the divisor.
        weight_decay: each step multiplies the parameters by `1 - lr * weight_decay`.
        amsgrad: divide by the greatest average so far.
        maximize: go up the gradient, and not down.
        foreach: changes nothing, since each step is one fused kernel. Nor do `fused` and `capturable`.
        differentiable: let autograd follow the step.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.AdamW([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.8990, 0.8990])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # Even if the state came from Adam.


def adamw(*args: Any, **settings: Any) -> None:
    """As `adam`, with the weight decay of `AdamW`."""
    adam(*args, **settings, decoupled_weight_decay=True)
