"""Adam for sparse gradients, such as those of `Embedding(sparse=True)`."""

from __future__ import annotations

import math
from typing import Any

from evenflame._codegen.builder import Value, sqrt
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.optim._stepwise import FusedRule, Group, Stepwise, average, average_square
from evenflame.optim.optimizer import ParamsT

__all__ = ["SparseAdam"]


def _sparse_adam(
    parameter: Value,
    grad: Value,
    mean: Value,
    square: Value,
    rate1: Value,
    beta2: Value,
    rate2: Value,
    size: Value,
    eps: Value,
) -> tuple[Value, ...]:
    mean, square = average(mean, grad, rate1), average_square(square, grad, beta2, rate2)
    return parameter - size * mean / (sqrt(square) + eps), mean, square


_SPARSE_ADAM = FusedRule("sparse_adam", _sparse_adam, "exp_avg", "exp_avg_sq")


class SparseAdam(Stepwise):
    """Adam that updates a parameter and its moving averages only where the gradient has entries.

    Args:
        params: dense parameters whose gradients are sparse, or groups of them.
        lr: the learning rate.
        betas: how much of the averages of the gradient and of its square each step keeps.
        eps: added to the root of the latter, before its bias is corrected.
        maximize: go up the gradient, and not down.

    Example:
        >>> table = ef.nn.Embedding(1000, 4, sparse=True)
        >>> optimizer = ef.optim.SparseAdam(table.parameters())
        >>> table(ef.tensor([3, 7])).sum().backward()
        >>> optimizer.step()
        >>> optimizer.state[table.weight]["exp_avg"].any(1).nonzero().tolist()
        [[3], [7]]
    """

    _takes_sparse_gradients = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)
        if any(x._type.place.is_sparse for group in self.param_groups for x in group["params"]):
            raise ValueError("SparseAdam: the parameters must be dense. Only their gradients are sparse.")

    def _advance(self, parameters: list[Tensor], group: Group) -> list[Any]:
        if not all(x.grad is not None and x.grad.is_sparse for x in parameters):
            raise RuntimeError("SparseAdam does not support dense gradients. Use Adam for those parameters.")
        # Plain numbers, since PyTorch's SparseAdam expects those in a checkpoint.
        states = [self.state[parameter] for parameter in parameters]
        for state in states:
            state["step"] = int(state.get("step", 0)) + 1
        return [state["step"] for state in states]

    def _update(self, parameters: list[Tensor], group: Group, step: int) -> None:
        beta1, beta2 = map(float, group["betas"])
        size = group["lr"] * math.sqrt(1 - scalar_math.pow(beta2, step)) / (1 - scalar_math.pow(beta1, step))
        self._apply(_SPARSE_ADAM, parameters, group, 1 - beta1, beta2, 1 - beta2, size, group["eps"])
