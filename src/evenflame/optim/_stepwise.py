"""What the built-in optimizers share: each updates one parameter at a time, most of them with one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.builder import Value, fma, select
from evenflame._core import dtypes
from evenflame._core.grad_mode import enable_grad
from evenflame._core.modes import changed_modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.pointwise import Pointwise
from evenflame.optim.optimizer import Optimizer, ParamsT

Group = dict[str, Any]

_NOT_NEGATIVE = (
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "momentum_decay",
    "lr_decay",
    "initial_accumulator_value",
    "alpha",
)


class Stepwise(Optimizer):
    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        if defaults.get("differentiable"):
            raise NotImplementedError(f"{type(self).__name__}: differentiable=True is not supported.")
        for name in _NOT_NEGATIVE:
            if name in defaults and not isinstance(defaults[name], tuple):
                self._require(name, defaults[name], 0 <= defaults[name] <= math.inf, "must not be negative")
        if (betas := defaults.get("betas")) is not None:
            self._require("betas", betas, len(betas) == 2 and all(0 <= x < 1 for x in betas), "must be two in [0, 1)")
        super().__init__(params, defaults)

    def _require(self, name: str, value: Any, holds: Any, rule: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: invalid {name} {value!r}, which {rule}.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Checkpoints from older PyTorch lack the newer settings, and count steps in plain numbers.
        for group in self.param_groups:
            group.update(self.defaults | group)
        for own in self.state.values():
            if isinstance(own.get("step"), (int, float)):
                own["step"] = counter(own["step"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` computes the loss and its gradients, and its result is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        with changed_modes(grad=False):
            for group in self.param_groups:
                settings = {name: x.item() if isinstance(x, Tensor) else x for name, x in group.items()}
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, settings)
        return loss

    def _update(self, parameter: Tensor, group: Group) -> None:
        raise NotImplementedError

    def _advance(self, parameter: Tensor) -> float:
        """Count a step, and return its number, from 1."""
        state = self.state[parameter]
        if "step" not in state:
            state["step"] = counter(0)
        return state["step"].add_(1).item()

    def _buffers(self, parameter: Tensor, *names: str, start: float = 0) -> list[Tensor]:
        """The state that has the parameter's shape."""
        state = self.state[parameter]
        for name in names:
            if state.get(name) is None:
                state[name] = ops.full_like(parameter, start)
        return [state[name] for name in names]


def counter(value: float) -> Tensor:
    dtype = dtypes.at_least_float32(dtypes.get_default_dtype())
    return ops.tensor(float(value), dtype=dtype, device="cpu")


def _in_parameters_precision(name: str, operands: Sequence[TensorType]) -> tuple[list[dtypes.dtype], dtypes.dtype]:
    if not (dtype := operands[0].dtype).is_floating_point:
        raise NotImplementedError(f"{name}: only floating-point parameters can be optimized, but got {dtype}.")
    return [dtypes.at_least_float32(dtype)] * len(operands), dtype


class FusedRule:
    """One pass over a parameter and its buffers.

    `rule(parameter, gradient, *buffers, *numbers)` returns the new parameter and buffers. It sees the gradient after
    `maximize` and both after weight decay. Numbers are operands, so a new learning rate needs no new plan.
    """

    def __init__(self, name: str, rule: Callable[..., Sequence[Value]], buffers: int) -> None:
        def formula(parameter: Value, grad: Value, sign: Value, decay: Value, shrink: Value, *others: Value) -> Any:
            grad = select(decay == 0, grad * sign, fma(parameter, decay, grad * sign))
            return rule(parameter * shrink, grad, *others)

        self.primitive = Pointwise(
            f"{name}_step", formula, promotion=_in_parameters_precision, cost=4 + 6 * buffers, outputs=1 + buffers
        )

    def __call__(self, parameter: Tensor, group: Group, buffers: Sequence[Tensor], *numbers: float) -> None:
        sign, decay, shrink = -1.0 if group["maximize"] else 1.0, float(group.get("weight_decay", 0)), 1.0
        if group.get("decoupled_weight_decay"):
            decay, shrink = 0.0, 1 - group["lr"] * decay
        self.primitive(
            parameter, parameter.grad, sign, decay, shrink, *buffers, *map(float, numbers), out=(parameter, *buffers)
        )


def average(old: Value, new: Value, rate: Value) -> Value:
    """An exponential moving average, in which `new` has the weight `rate`."""
    return fma(new - old, rate, old)


def average_square(old: Value, new: Value, keep: Value, rate: Value) -> Value:
    """`keep` and `rate` sum to 1. Each is rounded from float64, as `1 - keep` would lose most of its digits."""
    return fma(new * rate, new, old * keep)
