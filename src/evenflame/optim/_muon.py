"""Muon (Jordan and others, 2024)."""

from __future__ import annotations

import math

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.optim._stepwise import Group, Stepwise
from evenflame.optim.optimizer import ParamsT

__all__ = ["Muon"]


class Muon(Stepwise):
    """Momentum for matrices, with each step's singular values brought near 1.

    Args:
        params: the matrices to train.
        lr: the learning rate.
        weight_decay: each step multiplies the parameters by `1 - lr * weight_decay`.
        momentum: how much of the last step's direction each step keeps.
        nesterov: look ahead along the momentum.
        ns_coefficients: those of the Newton-Schulz iteration that orthogonalises the step.
        eps: the least norm that the step is divided by.
        ns_steps: how many such iterations.
        adjust_lr_fn: how the rate follows a matrix's shape: "original" or "match_rms_adamw".

    Example:
        >>> weight = nn.Parameter(ef.eye(2))
        >>> optimizer = ef.optim.Muon([weight], lr=0.1)
        >>> weight.square().sum().backward()
        >>> optimizer.step()
        >>> weight.detach()
        tensor([[0.8792, 0.0000],
                [0.0000, 0.8792]])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        is_known = adjust_lr_fn in (None, "original", "match_rms_adamw")
        self._require("adjust_lr_fn", adjust_lr_fn, is_known, "must be 'original' or 'match_rms_adamw'")
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for parameter in param_group["params"]:
            self._require("parameter shape", parameter.shape, parameter.ndim == 2, "must be a matrix's")

    def _step_group(self, group: Group) -> None:
        for parameter in group["params"]:
            if (grad := parameter.grad) is None:
                continue
            if "momentum_buffer" not in (state := self.state[parameter]):
                state["momentum_buffer"] = ops.zeros_like(grad)
            mean = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
            direction = _orthogonalised(grad.lerp(mean, group["momentum"]) if group["nesterov"] else mean, group)
            rows, columns = parameter.shape
            like_adamw = group["adjust_lr_fn"] == "match_rms_adamw"
            scale = 0.2 * math.sqrt(max(rows, columns)) if like_adamw else math.sqrt(max(1, rows / columns))
            parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"] * scale)


def _orthogonalised(matrix: Tensor, group: Group) -> Tensor:
    """Newton-Schulz iterations of an odd quintic. PyTorch's run in bfloat16, which on a CPU would gain nothing."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, group).T
    x = matrix / matrix.norm().clamp(min=group["eps"])
    linear, cubic, quintic = group["ns_coefficients"]
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = linear * x + (cubic * gram + quintic * (gram @ gram)) @ x
    return x
