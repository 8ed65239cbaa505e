"""What the built-in optimizers share: each updates every parameter on its own, most of them with one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from evenflame._codegen.weak import WeakKeys
from evenflame._core import dtypes
from evenflame._core.grad_mode import enable_grad
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing, modes
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._core.writes import write_each
from evenflame._ops.arithmetic import ADD
from evenflame._ops.pointwise import Pointwise
from evenflame.optim._arithmetic import Value, fma, select
from evenflame.optim.optimizer import Optimizer, ParamsT

Group = dict[str, Any]
Updater = Callable[[Primitive, Iterable[tuple[Tensor, ...]], Sequence[float], int], None]

updaters: WeakKeys[Storage, Updater] = WeakKeys()
"""By a gradient's storage, what applies it in place of `write_each`. Ranks that made one together share its update."""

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
    _takes_sparse_gradients = False
    _differentiable_settings: tuple[str, ...] = ("lr", "weight_decay", "eps")
    """With `differentiable=True`, these may be tensors that get gradients."""

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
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
        self._step_groups()
        return loss

    def _step_groups(self) -> None:
        if modes.stack.tracer is not None:
            modes.stack.tracer.finish()  # Each update is one kernel already, so recording it would only cost time.
        with bypassing(LazyTracer, grad=bool(self.defaults.get("differentiable"))):
            for group in self.param_groups:
                self._step_group({name: self._setting(name, x) for name, x in group.items()})

    def _setting(self, name: str, value: Any) -> Any:
        """A plain number, unless it is to get a gradient."""
        if name == "betas":
            return [self._setting("beta", x if isinstance(x, Tensor) else float(x)) for x in value]
        if not isinstance(value, Tensor):
            return value
        if not (value.requires_grad and modes.grad):
            return value.item()
        if name not in self._differentiable_settings:
            raise NotImplementedError(f"{type(self).__name__} has no derivative with respect to its {name}.")
        return value.reshape(())

    def _step_group(self, group: Group) -> None:
        parameters = [parameter for parameter in group["params"] if parameter._autograd.grad is not None]
        for parameter in parameters:
            if parameter._autograd.grad._type.place.is_sparse:
                self._check_sparse_gradient(group)
        by_stage: dict[Hashable, list[Tensor]] = {}
        for parameter, stage in zip(parameters, self._advance(parameters, group), strict=True):
            by_stage.setdefault(stage, []).append(parameter)
        for stage, alike in by_stage.items():
            self._update(alike, group, stage)

    def _check_sparse_gradient(self, group: Group) -> None:
        name = type(self).__name__
        if not self._takes_sparse_gradients:
            raise RuntimeError(f"{name} does not support sparse gradients. Use SparseAdam, SGD or Adagrad.")
        if group.get("weight_decay"):
            raise RuntimeError(f"{name}: weight_decay would touch every row, so it cannot go with sparse gradients.")

    def _advance(self, parameters: list[Tensor], group: Group) -> list[Any]:
        """Count a step, and return each parameter's stage: what its update's numbers depend on, here the count."""
        states = [self.state[parameter] for parameter in parameters]
        steps = [state["step"] if "step" in state else state.setdefault("step", counter(0)) for state in states]
        write_each(ADD, zip(steps), (1,), 1)
        return [step.item() for step in steps]

    def _update(self, parameters: list[Tensor], group: Group, stage: Any, /) -> None:
        raise NotImplementedError

    def _apply(self, rule: FusedRule, parameters: list[Tensor], group: Group, *numbers: float, **starts: float) -> None:
        """A buffer that does not exist yet is filled with its value in `starts`, or zero."""
        rows, sparse_rows = [], []
        for parameter in parameters:
            state, row = self.state[parameter] if rule.buffers else {}, [parameter]
            for name in rule.buffers:
                if (buffer := state.get(name)) is None:
                    start = starts.get(name, 0) * (1 + 1j if parameter.dtype.is_complex else 1)
                    buffer = state[name] = ops.full_like(parameter, start)
                row.append(buffer)
            grad: Any = parameter._autograd.grad
            if parameter.dtype.is_complex:  # As in PyTorch, each part is a parameter of its own.
                rows.append(tuple(map(ops.view_as_real, (*row, grad.to_dense()))))
            elif not grad._type.place.is_sparse:
                rows.append((*row, grad))
            elif rule.moves_without_gradient:
                rows.append((*row, grad.to_dense()))
            else:
                sparse_rows.append((row, grad))
        sign, decay, shrink = -1 if group["maximize"] else 1, group.get("weight_decay", 0), 1
        if group.get("decoupled_weight_decay"):
            decay, shrink = 0, 1 - group["lr"] * decay
        if modes.grad:
            for tensors, grad in [*((row[:-1], row[-1]) for row in rows), *sparse_rows]:
                _apply_differentiably(rule, tensors, grad.to_dense(), (sign, decay, shrink, *numbers))
            return
        operands = [float(number) for number in (sign, decay, shrink, *numbers)]
        _updater_of(rows)(rule.primitive, rows, operands, 1 + len(rule.buffers))
        for row, grad in sparse_rows:
            _apply_at_entries(rule, row, grad, operands)


def _updater_of(rows: Sequence[tuple[Tensor, ...]]) -> Updater:
    for row in rows if updaters else ():
        if (updater := updaters.get(row[-1]._storage)) is not None:
            return updater
    return write_each


def _apply_differentiably(rule: FusedRule, tensors: Sequence[Tensor], grad: Tensor, numbers: Sequence[Any]) -> None:
    sign, decay, shrink, *others = (ops.as_tensor(x, grad.dtype) for x in numbers)
    # Copies, since the graph keeps the old values while the new ones are written in their place.
    parameter, *buffers = (x.clone() for x in tensors)
    updated: Any = rule.rule(parameter * shrink, grad * sign + parameter * decay, *buffers, *others)
    for x, new in zip(tensors, updated, strict=True):
        x.copy_(new)


def _apply_at_entries(rule: FusedRule, tensors: list[Tensor], grad: Tensor, operands: list[float]) -> None:
    """Update a parameter and its buffers only where a sparse gradient has entries."""
    if tensors[0]._type.place.is_sparse:
        # A sparse parameter's gradient lies at its own entries, so the rule runs on the two lists of values.
        own = tensors[0].copy_(tensors[0].to_sparse().coalesce()).detach()
        rule.primitive(own.values(), grad.sparse_mask(own).values(), *operands, out=(own.values(),))
        return
    merged = grad.to_sparse().coalesce()
    places = tuple(merged.indices())
    picked = tuple(x[places] for x in tensors)
    rule.primitive(*picked, merged.values(), *operands, out=picked)
    for x, new in zip(tensors, picked, strict=True):
        x[places] = new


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
    A sparse gradient updates only its entries, unless the rule `moves_without_gradient`, as momentum does.
    """

    def __init__(
        self, name: str, rule: Callable[..., Sequence[Value]], *buffers: str, moves_without_gradient: bool = False
    ) -> None:
        def formula(parameter: Value, *others: Value) -> Any:
            grad, sign, decay, shrink, *numbers = others[len(buffers) :]
            grad = select(decay == 0, grad * sign, fma(parameter, decay, grad * sign))
            return rule(parameter * shrink, grad, *others[: len(buffers)], *numbers)

        self.rule, self.moves_without_gradient = rule, moves_without_gradient
        self.buffers, count = buffers, 1 + len(buffers)
        self.primitive = Pointwise(
            f"{name}_step", formula, promotion=_in_parameters_precision, cost=5 * count, outputs=count
        )


def average(old: Value, new: Value, rate: Value) -> Value:
    """An exponential moving average, in which `new` has the weight `rate`."""
    return fma(new - old, rate, old)


def average_square(old: Value, new: Value, keep: Value, rate: Value) -> Value:
    """`keep` and `rate` sum to 1. Each is rounded from float64, as `1 - keep` would lose most of its digits."""
    return fma(new * rate, new, old * keep)
