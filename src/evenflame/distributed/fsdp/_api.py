"""`fully_shard`, and the methods that it adds to a module."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from evenflame._core.grad_mode import no_grad
from evenflame._core.tensor import Tensor
from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.fsdp._policies import MixedPrecisionPolicy, OffloadPolicy
from evenflame.distributed.fsdp._unit import Slot, Unit
from evenflame.distributed.tensor._distribute import distribute_tensor, replace_parameter
from evenflame.distributed.tensor._dtensor import DTensor
from evenflame.distributed.tensor._geometry import REPLICATE, checked_placements, common_mesh, seen_on
from evenflame.distributed.tensor._layout import placements_on
from evenflame.distributed.tensor.placement_types import Shard
from evenflame.nn.modules.module import Module


class FSDPModule:
    """What a module also is after `fully_shard`."""

    _fsdp_unit: Unit
    _unsharded_class: type

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        # A container that slices itself makes a new one of its own class, which manages no parameters.
        return cls._unsharded_class(*arguments, **keywords)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("a sharded module cannot be copied or pickled. Use its state_dict.")

    def unshard(self, async_op: bool = False) -> None:
        """Put gathered parameters, for reading, in place of this module's shards until `reshard` or the next call."""
        with no_grad():
            self._fsdp_unit.gather(averages=False)

    def reshard(self) -> None:
        """Put the shards back."""
        self._fsdp_unit.restore()

    def set_reshard_after_forward(self, reshard_after_forward: bool, recurse: bool = True) -> None:
        """Choose between gathering again for the backward pass, and keeping gathered parameters until then."""
        for module in self.modules() if recurse else [self]:  # type: ignore[attr-defined]
            if isinstance(module, FSDPModule):
                module._fsdp_unit.reshards = reshard_after_forward

    def _take_hint(self, *arguments: Any, **keywords: Any) -> None:
        """Accept a hint on when to communicate. Parameters are gathered when needed, and gradients always reduced."""

    set_modules_to_forward_prefetch = set_modules_to_backward_prefetch = _take_hint
    set_requires_gradient_sync = set_is_last_backward = set_reshard_after_backward = _take_hint


@functools.cache
def _sharded_class(original: type) -> type:
    return type(f"FSDP{original.__name__}", (FSDPModule, original), {"_unsharded_class": original})


def _free_slots(module: Module) -> Iterator[Slot]:
    yield from ((module, name) for name, x in module._parameters.items() if x is not None)
    for child in module.children():
        if not isinstance(child, FSDPModule):
            yield from _free_slots(child)


def _sharded(x: Tensor, mesh: DeviceMesh, cut: Shard) -> Tensor:
    placements = checked_placements([REPLICATE] * (mesh.ndim - 1) + [cut], mesh, x.ndim)
    if not isinstance(x, DTensor):
        return distribute_tensor(x, mesh, placements, src_data_rank=None)
    if (both := common_mesh([mesh, x.device_mesh])).ndim != mesh.ndim + x.device_mesh.ndim:
        raise ValueError(f"fully_shard: a parameter already lies on {x.device_mesh}, which overlaps {mesh}.")
    pairs = zip(placements_on(both, x._layout), seen_on(both, mesh, placements), strict=True)
    return x.redistribute(both, [new if old.is_replicate() else old for old, new in pairs])


def fully_shard(
    module: Module | Sequence[Module],
    *,
    mesh: DeviceMesh | None = None,
    reshard_after_forward: bool | None = None,
    shard_placement_fn: Callable[[Tensor], Shard | None] | None = None,
    mp_policy: MixedPrecisionPolicy | None = None,
    offload_policy: OffloadPolicy | None = None,
    ignored_params: Collection[Tensor] | None = None,
) -> Any:
    """Shard the parameters that no earlier call has, and gather them around each use of `module`. Return it.

    Call it on the layers, then on the whole model, and then make the optimizer. A batch from `shard_batch` gives the
    one-process gradients. A plain one is this rank's own, and gradients are averaged over the ranks.
    On a mesh of two dimensions, shards are replicated along the first.
    """
    if isinstance(module, (list, tuple)):
        options: dict[str, Any] = {
            "reshard_after_forward": reshard_after_forward,
            "shard_placement_fn": shard_placement_fn,
        }
        return [
            fully_shard(x, mesh=mesh, mp_policy=mp_policy, ignored_params=ignored_params, **options) for x in module
        ]
    if not isinstance(module, Module) or type(module).forward is Module.forward or isinstance(module, FSDPModule):
        raise ValueError(f"fully_shard needs a module that has a forward and is not yet sharded, not {type(module)}.")
    if (mesh := _mesh_or_default(mesh)).ndim > 2:
        raise ValueError(f"fully_shard needs a mesh of one or two dimensions, but got {mesh}.")
    if reshard_after_forward is not None and not isinstance(reshard_after_forward, bool):
        raise NotImplementedError("fully_shard: reshard_after_forward must be True, False or None.")
    ignored = set(ignored_params or ())
    slots = [(owner, name) for owner, name in dict.fromkeys(_free_slots(module)) if getattr(owner, name) not in ignored]
    if scalars := [name for owner, name in slots if not getattr(owner, name).ndim]:
        raise ValueError(f"fully_shard cannot shard {scalars}, which have no dimensions. Give them shape [1].")
    for owner, name in slots:
        cut = (shard_placement_fn and shard_placement_fn(getattr(owner, name))) or Shard(0)
        replace_parameter(owner, name, _sharded(getattr(owner, name).detach(), mesh, cut))
    module._fsdp_unit = unit = Unit(slots, mesh, mp_policy or MixedPrecisionPolicy(), reshard_after_forward)
    module.register_forward_pre_hook(unit.before_forward, prepend=True, with_kwargs=True)
    module.register_forward_hook(unit.after_forward, always_call=True)
    module.__class__ = _sharded_class(type(module))  # type: ignore[arg-type]
    return module


def register_fsdp_forward_method(module: Module, method_name: str) -> None:
    """Gather a sharded module's parameters around another method too, such as `generate`."""
    if not isinstance(module, FSDPModule):
        return
    method, unit = getattr(module, method_name), module._fsdp_unit

    @functools.wraps(method)
    def gathering(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = unit.before_forward(module, args, kwargs)
        output = None
        try:
            output = method(*args, **kwargs)
        finally:
            output = unit.after_forward(module, args, output)
        return output

    setattr(module, method_name, gathering)
