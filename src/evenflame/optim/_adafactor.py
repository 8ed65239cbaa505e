"""Adafactor (Shazeer and Stern, 2018)."""

from __future__ import annotations

import math

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._stepwise import Group, Stepwise
from evenflame.optim.optimizer import ParamsT

__all__ = ["Adafactor"]


def _root_mean_square(x: Tensor) -> float:
    return x.norm().item() / math.sqrt(max(x.numel(), 1))


class Adafactor(Stepwise):
    """Like RMSprop, but keep only the row and column means of a matrix's squared gradient.

    Args:
        params: the tensors to train, or dicts that each hold some under "params" with settings of their own.
        lr: the greatest step, relative to the parameter's size.
        beta2_decay: step t gives the new square the weight `t ** beta2_decay`.
        eps: the least divisor, and the least size that a parameter counts as having.
        d: the root-mean-square to which a step is clipped.
        weight_decay: each step multiplies the parameters by `1 - lr * weight_decay`.
        foreach: changes nothing, since each step is one fused kernel.
        maximize: go up the gradient, and not down.

    Example:
        >>> weight = nn.Parameter(ef.ones(2))
        >>> optimizer = ef.optim.Adafactor([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.9000, 0.9000])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        self._require("beta2_decay", beta2_decay, beta2_decay <= 0, "must not be positive")
        self._require("eps", eps, all(x is None or x >= 0 for x in eps), "must not be negative")
        self._require("d", d, d >= 1, "must be at least 1")
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )

    def _update(self, parameters: list[Tensor], group: Group, step: float) -> None:
        for parameter in parameters:
            self._update_one(parameter, group, step)

    def _update_one(self, parameter: Tensor, group: Group, step: float) -> None:
        state, grad = self.state[parameter], parameter.grad
        assert grad is not None
        tiny, smallest_scale = finfo(grad.dtype).eps if group["eps"][0] is None else group["eps"][0], group["eps"][1]

        def tracked(name: str, squares: Tensor) -> Tensor:
            if name not in state:
                state[name] = ops.zeros_like(squares)
            return state[name].lerp_(squares, scalar_math.pow(step, group["beta2_decay"]))

        squares = grad.square()
        if grad.ndim > 1:
            rows, columns = tracked("row_var", squares.mean(-1, True)), tracked("col_var", squares.mean(-2, True))
            variance = rows * columns / rows.mean(-2, True).clamp(min=tiny)
        else:
            variance = tracked("variance", squares)
        direction = grad / variance.clamp(min=tiny * tiny).sqrt()
        size = max(smallest_scale, _root_mean_square(parameter)) * min(group["lr"], 1 / math.sqrt(step))
        size /= max(1, _root_mean_square(direction) / group["d"])
        parameter.mul_(1 - group["lr"] * group["weight_decay"]).add_(
            direction, alpha=size if group["maximize"] else -size
        )
