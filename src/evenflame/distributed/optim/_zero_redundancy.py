"""Stage 1 of ZeRO (Rajbhandari and others, 2020): each parameter is updated by one rank, which keeps its state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.devices import CPU_DEVICE, device
from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import ProcessGroup, _own_group
from evenflame.distributed._objects import gather_object
from evenflame.distributed._replicas import broadcast_all
from evenflame.distributed.algorithms.join import Join, Joinable, JoinHook
from evenflame.distributed.tensor._updates import updating_alone
from evenflame.optim.optimizer import Optimizer, ParamsT


class _StepHook(JoinHook):
    def __init__(self, optimizer: Optimizer) -> None:
        self.main_hook = optimizer.step  # type: ignore[method-assign]


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """`optimizer_class(params, **defaults)`, for ranks that all have the same parameters and gradients.

    Each rank updates some whole parameters and sends them to the rest. To save the state, all ranks call
    `consolidate_state_dict`, and then the chosen one calls `state_dict`.
    """

    __module__ = "evenflame.distributed.optim"

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: ProcessGroup | None = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError("ZeroRedundancyOptimizer: overlap_with_ddp is not supported.")
        self.process_group = _own_group(process_group)
        self._shares: list[list[Tensor]] = [[] for _ in range(self.process_group.size())]
        self._own_groups: list[dict[str, Any]] = []
        self._consolidated: dict[int, Any] | None = None
        super().__init__(params, defaults)
        self.optim = optimizer_class(self._own_groups, **defaults)
        self.defaults = self.optim.defaults
        for group in self.param_groups:
            group.update(self.defaults | group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters. From the largest down, each goes to the rank that has least."""
        super().add_param_group(param_group)
        loads, own = [sum(x.nbytes for x in share) for share in self._shares], []
        for x in sorted(param_group["params"], key=lambda x: -x.nbytes):
            rank = loads.index(min(loads))
            loads[rank] += x.nbytes
            self._shares[rank].append(x)
            own += [x] if rank == self.process_group.rank() else []
        self._own_groups.append(_settings(param_group) | {"params": own})
        if hasattr(self, "optim"):
            self.optim.add_param_group(self._own_groups[-1])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update this rank's parameters, and receive the others."""
        Join.notify_join_context(self)
        for group, own in zip(self.param_groups, self.optim.param_groups, strict=True):
            own.update(_settings(group))
        with updating_alone():
            loss, self._consolidated = self.optim.step(closure), None
        for rank, share in enumerate(self._shares):
            broadcast_all(share, self.process_group, rank)
        return loss

    def _positions(self) -> dict[Tensor, int]:
        return {x: at for at, x in enumerate(x for group in self.param_groups for x in group["params"])}

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Gather the state on the group's rank `to`. Every rank must call this."""
        positions, parts = self._positions(), [dict[int, Any]()] * self.process_group.size()
        own = {positions[x]: state for x, state in self.optim.state.items()}
        gather_object(own, parts, group=self.process_group, group_dst=to)
        if self.process_group.rank() == to:
            self._consolidated = dict(sorted(item for part in parts for item in part.items()))

    def state_dict(self) -> dict[str, Any]:
        """Return the state that `consolidate_state_dict` gathered, as the plain optimizer would give it."""
        if self._consolidated is None:
            raise RuntimeError("the state has not been consolidated on this rank. Call consolidate_state_dict on all.")
        return super().state_dict() | {"state": self._consolidated}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take this rank's part of a whole state."""
        positions = self._positions()
        own = {positions[x] for x in self._shares[self.process_group.rank()]}
        super().load_state_dict(state_dict | {"state": {at: x for at, x in state_dict["state"].items() if at in own}})
        self.optim.state, self.state = self.state, type(self.state)(dict)

    def join_hook(self, **kwargs: Any) -> JoinHook:
        return _StepHook(self)

    @property
    def join_device(self) -> device:
        return CPU_DEVICE

    @property
    def join_process_group(self) -> ProcessGroup:
        return self.process_group


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}
