"""Schedules that scale the present rate, so that they combine with each other and with changes made by hand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from evenflame._ops import scalar_math
from evenflame.optim.lr_scheduler._base import LRScheduler, cosine_fall
from evenflame.optim.optimizer import Optimizer


class _Scaling(LRScheduler):
    def _factor(self, epoch: int) -> float:
        """The rate at `epoch` over the first rate."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The rate at `epoch` over the one before."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return [rate * self._factor(0) for rate in self._rates()]
        # A resumed optimizer has this epoch's rate already.
        change = 1 if self._is_initial else self._change(self.last_epoch)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiply by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return scalar_math.pow(self.gamma, epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1 if epoch % self.step_size else self.gamma


class MultiStepLR(_Scaling):
    """Multiply by `gamma` at each of `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return scalar_math.pow(self.gamma, sum(count for at, count in self.milestones.items() if at <= epoch))

    def _change(self, epoch: int) -> float:
        return scalar_math.pow(self.gamma, self.milestones.get(epoch, 0))


class ExponentialLR(_Scaling):
    """Multiply by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return scalar_math.pow(self.gamma, epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma


class ConstantLR(_Scaling):
    """Use `factor` of the rate for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be in [0, 1], but got {factor}.")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaling):
    """Go from `start_factor` of the rate to `end_factor` of it, evenly over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"LinearLR: factors must be in (0, 1] and [0, 1], but got {start_factor, end_factor}.")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch, self.total_iters) / (self.total_iters or 1)
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class PolynomialLR(_Scaling):
    """Fall to zero over `total_iters` epochs, as the remaining fraction to the `power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return scalar_math.pow(1 - min(epoch, self.total_iters) / (self.total_iters or 1), self.power)


class CosineAnnealingLR(_Scaling):
    """Fall to `eta_min` over `T_max` epochs along half a cosine, and then rise again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return cosine_fall(epoch / self.T_max)

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        if not self._factor(self.last_epoch - 1):  # Nothing can be scaled up from the very bottom.
            return self._get_closed_form_lr()
        return [self.eta_min + (rate - self.eta_min) * self._change(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * self._factor(self.last_epoch) for base in self.base_lrs]
