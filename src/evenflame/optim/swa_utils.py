"""Averages of a model's weights over training (Izmailov and others, 2018)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.batchnorm import _BatchNorm
from evenflame.nn.modules.module import Module
from evenflame.optim.lr_scheduler._base import LRScheduler, check_choice, cosine_fall, for_each_group
from evenflame.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> _Average:
    """Return the function `(average, new, count)` that weighs all models equally."""
    return lambda average, new, count: average + (new - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """Return the function `(average, new, count)` of an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be in [0, 1], but got {decay}.")
    return lambda average, new, count: decay * average + (1 - decay) * new


def _for_lists(average: _Average) -> _MultiAverage:
    @no_grad()
    def update(averages: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
        for old, new in zip(averages, news, strict=True):
            old.copy_(average(old, new, count))

    return update


def get_swa_multi_avg_fn() -> _MultiAverage:
    """Return `get_swa_avg_fn()` for lists of tensors, in place."""
    return _for_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """Return `get_ema_avg_fn(decay)` for lists of tensors, in place."""
    return _for_lists(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model` that holds the average of the weights given to `update_parameters`."""

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise AssertionError("AveragedModel takes avg_fn or multi_avg_fn, but not both.")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", ops.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add `model` to the average. Buffers are averaged if `use_buffers`, and copied otherwise."""
        own, new = ([*side.parameters(), *side.buffers()] for side in (self.module, model))
        averaged = (len(own) if self.use_buffers else len(list(model.parameters()))) if self.n_averaged else 0
        if averaged:
            update = self.multi_avg_fn or _for_lists(self.avg_fn or get_swa_avg_fn())
            update(own[:averaged], new[:averaged], self.n_averaged)
        for target, source in zip(own[averaged:], new[averaged:], strict=True):
            target.copy_(source)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Measure the running statistics of batch norms afresh, over all of `loader`."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    was_training = model.training
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    model.train()
    try:
        for batch in loader if momenta else ():
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(input if device is None else input.to(device))
    finally:
        model.train(was_training)
        for layer, momentum in momenta.items():
            layer.momentum = momentum


class SWALR(LRScheduler):
    """Bring the rate to `swa_lr` over `anneal_epochs`, and keep it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be an integer and not negative, but got {anneal_epochs}.")
        for group, rate in zip(optimizer.param_groups, for_each_group("swa_lr", optimizer, swa_lr), strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        progress = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return cosine_fall(progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        before, now = self._left(self._step_count - 2), self._left(self._step_count - 1)
        kept = now / before if before else 0
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        return [target + (rate - target) * kept for rate, target in zip(self._rates(), targets, strict=True)]
