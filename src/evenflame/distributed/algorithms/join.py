"""Training in which some ranks run out of batches before the others."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from evenflame._core.devices import device
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._objects import from_everyone

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    """What a `Joinable` does on a rank that has finished."""

    def main_hook(self) -> None:
        """Take part in the collectives of one iteration of the ranks that are still training."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Called on every rank, once all have finished."""


class Joinable(ABC):
    """Something that communicates in each iteration, and calls `Join.notify_join_context(self)` before it does."""

    _join_context: Join | None = None

    @abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook: ...

    @property
    @abstractmethod
    def join_device(self) -> device: ...

    @property
    @abstractmethod
    def join_process_group(self) -> ProcessGroup: ...


class Join:
    """A rank that reaches the end of `with Join([model]):` stands in for itself until every other rank has too.

    With `throw_on_early_termination`, all ranks raise as soon as one has finished. `kwargs` go to each `join_hook`.
    """

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        if len({joinable.join_process_group for joinable in joinables}) != 1:
            raise ValueError("Join needs at least one joinable, and all must have the same process group.")
        self._joinables, self._group = list(joinables), joinables[0].join_process_group
        self._hooks = [joinable.join_hook(**kwargs) for joinable in joinables]
        self._is_enabled, self._throws = enable, throw_on_early_termination

    def __enter__(self) -> None:
        for joinable in self._joinables:
            joinable._join_context = self if self._is_enabled else None

    def _roll_call(self, is_training: bool) -> bool:
        """Whether any rank is still training."""
        training = from_everyone(self._group, is_training, "Join")
        if self._throws and any(training) and not all(training):
            raise RuntimeError(f"Join: rank {training.index(False)} has exhausted its inputs, so all ranks stop.")
        return any(training)

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if self._is_enabled and kind is None:
                is_last_joiner = True
                while self._roll_call(is_training=False):
                    is_last_joiner = False
                    for hook in self._hooks:
                        hook.main_hook()
                for hook in self._hooks:
                    hook.post_hook(is_last_joiner)
        finally:
            for joinable in self._joinables:
                joinable._join_context = None

    @staticmethod
    def notify_join_context(joinable: Joinable) -> None:
        """Tell the finished ranks that another iteration follows. Only the first of the joinables needs to."""
        if (context := joinable._join_context) is not None and joinable is context._joinables[0]:
            context._roll_call(is_training=True)
