"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from evenflame._ops import scalar_math
from evenflame.optim.lr_scheduler._base import LRScheduler, check_choice, cosine_fall, for_each_group, state_of_callable
from evenflame.optim.optimizer import Optimizer

PerGroup = float | list[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Fall to `eta_min` along half a cosine and start again: after `T_0` epochs, then `T_mult` times as many."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(x, int) and x >= 1 for x in (T_0, T_mult)):
            raise ValueError(f"T_0 and T_mult must be positive integers, but got {T_0} and {T_mult}.")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or jump to `epoch`, which may have a fraction."""
        if epoch is not None and epoch < 0:
            raise ValueError(f"epoch must not be negative, but got {epoch}.")
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(math.floor(epoch))

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * cosine_fall(self.T_cur / self.T_i) for base in self.base_lrs]


class _WithMomentum(LRScheduler):
    """Momentum, or Adam's first beta, moves against the rate."""

    def _prepare_momentum(
        self, optimizer: Optimizer, cycles: bool, lowest: PerGroup, highest: PerGroup, resumes: bool
    ) -> None:
        self.cycle_momentum, self.use_beta1 = cycles, "betas" in optimizer.defaults
        if cycles and not self.use_beta1 and "momentum" not in optimizer.defaults:
            raise ValueError(f"cycle_momentum needs momentum or betas, and {type(optimizer).__name__} has neither.")
        for name, given in (("base_momentum", lowest), ("max_momentum", highest)) if cycles else ():
            for group, value in zip(optimizer.param_groups, for_each_group(name, optimizer, given), strict=True):
                group[name] = group.get(name, value) if resumes else value

    def _set_momentum(self, height: float) -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = group["max_momentum"] + (group["base_momentum"] - group["max_momentum"]) * height
            group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    """Go back and forth between `base_lr` and `max_lr` in straight lines (Smith, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None:
            check_choice("mode", mode, "triangular", "triangular2", "exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.mode, self.gamma, self._scale_fn_custom, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs = for_each_group("max_lr", optimizer, max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self._prepare_momentum(optimizer, cycle_momentum, base_momentum, max_momentum, last_epoch != -1)
        _fill_groups(optimizer, "initial_lr", for_each_group("base_lr", optimizer, base_lr))
        super().__init__(optimizer, last_epoch)

    def scale_fn(self, x: float) -> float:
        """The height of the peak, at cycle or iteration `x`."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return scalar_math.pow(self.gamma, x)
        return 1.0 if self.mode == "triangular" else scalar_math.pow(0.5, x - 1)

    def get_lr(self) -> list[float]:
        cycle, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase < self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycle) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        self._set_momentum(height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": state_of_callable(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        if state := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state)


class OneCycleLR(_WithMomentum):
    """Rise once to `max_lr`, and then fall far below the start (Smith and Topin, 2018). Step after every batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(f"OneCycleLR needs a positive total_steps, or epochs and steps_per_epoch: got {counts}.")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be in [0, 1], but got {pct_start}.")
        check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        peak = float(pct_start * self.total_steps) - 1
        phases = [_phase(peak, "initial_lr", "max_lr"), *[_phase(2 * peak, "max_lr", "initial_lr")] * three_phase]
        self._schedule_phases = [*phases, _phase(self.total_steps - 1, phases[-1]["end_lr"], "min_lr")]
        peaks = for_each_group("max_lr", optimizer, max_lr)
        if last_epoch == -1:
            _fill_groups(optimizer, "max_lr", peaks)
            _fill_groups(optimizer, "initial_lr", (peak / div_factor for peak in peaks))
            _fill_groups(optimizer, "min_lr", (peak / div_factor / final_div_factor for peak in peaks))
        self._prepare_momentum(optimizer, cycle_momentum, base_momentum, max_momentum, last_epoch != -1)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: stepped {self.last_epoch} times, but total_steps is {self.total_steps}.")
        *earlier, last = self._schedule_phases
        passed = [phase["end_step"] for phase in earlier if phase["end_step"] < self.last_epoch]
        phase, start = [*earlier, last][len(passed)], passed[-1] if passed else 0
        progress = (self.last_epoch - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1
        left = cosine_fall(progress) if self._anneal_func_type == "cos" else 1 - progress
        first, final = phase["start_lr"], phase["end_lr"]
        self._set_momentum(left if first == "max_lr" else 1 - left if final == "max_lr" else 0)
        return [group[final] + (group[first] - group[final]) * left for group in self.optimizer.param_groups]


def _phase(end: float, start_lr: str, end_lr: str) -> dict[str, Any]:
    """Names of group settings, laid out as PyTorch's checkpoints have them."""
    start, final = ("base_momentum" if name == "max_lr" else "max_momentum" for name in (start_lr, end_lr))
    return {"end_step": end, "start_lr": start_lr, "end_lr": end_lr, "start_momentum": start, "end_momentum": final}


def _fill_groups(optimizer: Optimizer, name: str, values: Iterable[float]) -> None:
    for group, value in zip(optimizer.param_groups, values, strict=True):
        group[name] = value
