"""Schedules made of others."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

from evenflame.optim.lr_scheduler._base import LRScheduler
from evenflame.optim.lr_scheduler._plateau import ReduceLROnPlateau
from evenflame.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} needs at least one scheduler.")
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, list(schedulers)
        if any(isinstance(part, ReduceLROnPlateau) for part in schedulers):
            raise ValueError(f"{name} cannot hold ReduceLROnPlateau, whose step takes a metric.")
        if any(part.optimizer is not self.optimizer for part in schedulers):
            raise ValueError(f"{name}: all schedulers must belong to the same optimizer.")
        self._last_lr = self._rates()

    def _leaves(self) -> Iterator[LRScheduler]:
        for part in self._schedulers:
            yield from part._leaves() if isinstance(part, _Combined) else (part,)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for part, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            part.load_state_dict(state)


class ChainedScheduler(_Combined):
    """Step all of `schedulers` each time."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def _initial_step(self) -> None:
        for part in self._schedulers:
            part._initial_step()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Follow one of `schedulers` after another, each from its own start, changing at `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedulers need one milestone fewer, but got {len(milestones)}.")
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        for leaf in self._leaves():
            leaf.last_epoch -= 1  # Each took its first step when it was made.
        self._initial_step()

    def _initial_step(self) -> None:
        self._begin(self._schedulers[0])

    def _begin(self, part: LRScheduler) -> None:
        self._set_rates(group["initial_lr"] for group in self.optimizer.param_groups)
        part._initial_step()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        part = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            for leaf in part._leaves() if isinstance(part, _Combined) else (part,):
                leaf.last_epoch = -1
            self._begin(part)
        else:
            part.step()
            self._last_lr = self._rates()
