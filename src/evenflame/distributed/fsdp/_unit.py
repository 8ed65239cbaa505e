"""The parameters that one call of `fully_shard` manages, through a forward and a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from evenflame._core.modes import modes
from evenflame._core.pytree import map_tensors, tensors_in
from evenflame._core.tensor import Tensor
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.fsdp._gathering import GatheredStorage, gathered
from evenflame.distributed.fsdp._policies import MixedPrecisionPolicy
from evenflame.distributed.tensor.parallel._boundaries import spans
from evenflame.nn.modules.module import Module

Slot = tuple[Module, str]


class Call(NamedTuple):
    """One forward pass, in which `wholes` stand in the slots."""

    wholes: list[Tensor]
    storages: list[GatheredStorage]
    averages: bool


class Unit:
    running: ClassVar[list[tuple[Unit, Call]]] = []
    """The forward passes in progress, outermost first."""

    def __init__(self, slots: Sequence[Slot], mesh: DeviceMesh, policy: MixedPrecisionPolicy, reshards: Any) -> None:
        self.slots, self.mesh, self.policy, self.reshards = slots, mesh, policy, reshards
        self._shards: list[Any] | None = None
        """The sharded parameters, while gathered ones are in their slots."""

    def gather(self, averages: bool) -> Call:
        self.restore()
        shards: list[Any] = [module._parameters[name] for module, name in self.slots]
        if any(shard.is_meta for shard in shards):
            raise RuntimeError("fully_shard: parameters are still on the meta device. Call to_empty(device='cpu').")
        made = {shard: gathered(shard, self.mesh, self.policy, averages=averages) for shard in dict.fromkeys(shards)}
        call = Call([made[shard][0] for shard in shards], [storage for _, storage in made.values()], averages)
        self._install(call)
        return call

    def _install(self, call: Call) -> None:
        if self._shards is None:
            self._shards = [module._parameters[name] for module, name in self.slots]
        self._fill_slots(call.wholes)

    def restore(self) -> None:
        if self._shards is not None:
            self._fill_slots(self._shards)
            self._shards = None

    def _fill_slots(self, tensors: Sequence[Any]) -> None:
        for (module, name), x in zip(self.slots, tensors, strict=True):
            module._parameters[name] = x

    def before_forward(self, module: Module, args: Any, kwargs: Any) -> Any:
        is_one_batch = any(spans(x, self.mesh) for x in tensors_in((args, kwargs)))
        averages = not is_one_batch and all(call.averages for _, call in self.running)
        self.running.append((self, self.gather(averages)))
        return _cast((args, kwargs), self.policy.param_dtype if self.policy.cast_forward_inputs else None)

    def after_forward(self, module: Module, args: Any, output: Any) -> Any:
        if not self.running or self.running[-1][0] is not self:
            return output  # Gathering failed.
        _, call = self.running.pop()
        self.restore()
        # The outermost unit is the first that the backward pass needs, and a recomputed one is needed at once.
        if (bool(self.running) if self.reshards is None else self.reshards) and modes.after_backward is None:
            _release(call)
        for x in tensors_in(output):
            if x.grad_fn is not None:
                x.register_hook(lambda _: self._before_backward(call))
        return _cast(output, self.policy.output_dtype)

    def _before_backward(self, call: Call) -> None:
        for storage in call.storages:
            storage.gather()
        # Activation checkpointing may run submodules again.
        self._install(call)
        assert modes.after_backward is not None
        modes.after_backward += [self.restore, lambda: _release(call)]


def _release(call: Call) -> None:
    for storage in call.storages:
        storage.release()


def _cast(values: Any, dtype: Any) -> Any:
    return values if dtype is None else map_tensors(lambda x: x.to(dtype) if x.is_floating_point() else x, values)
