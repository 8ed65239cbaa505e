"""A sharded parameter, gathered for as long as it is in use."""

from __future__ import annotations

from typing import Any

from evenflame._core.graph import attach, unattached
from evenflame._core.modes import modes
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import Place, place_of
from evenflame.distributed._unrecorded import unrecorded
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.fsdp._policies import MixedPrecisionPolicy
from evenflame.distributed.tensor._dtensor import (
    DTensor,
    RedistributeBackward,
    assemble,
    local_of,
    regarded_as,
    relocate,
)
from evenflame.distributed.tensor._layout import Layout, layout_of
from evenflame.distributed.tensor.placement_types import _DividedSum


class GatheredStorage(Storage):
    """Memory that can be given up while saved tensors still refer to it. Whatever next needs it gathers it again."""

    def __init__(self, shard: DTensor, place: Place, dtype: Any) -> None:
        self.shard, self.place, self.dtype = shard, place, dtype
        self.version, self.escaped, self.read_only, self.derived = 0, False, False, None
        self.is_present = False
        self.gather()

    def gather(self) -> None:
        if not self.is_present:
            with unrecorded():
                whole = relocate(self.shard.to(self.dtype), self.place)
            local = local_of(whole)
            self.owner, self.address = local._storage.owner, local._storage.address + local._offset
            self.whole_type, self.local_type, self.size = whole._type, local._type, local._type.extent
            self.is_present = True

    def release(self) -> None:
        if self.is_present and not self.escaped:
            if modes.stack.tracer is not None:
                modes.stack.tracer.settle(self)
            del self.owner, self.address
            self.drop_derived()
            self.is_present = False

    def __getattr__(self, name: str) -> Any:
        if name not in ("owner", "address"):
            raise AttributeError(name)
        self.gather()
        return getattr(self, name)


def gathered(
    shard: DTensor, mesh: DeviceMesh, policy: MixedPrecisionPolicy, *, averages: bool
) -> tuple[Tensor, GatheredStorage]:
    """The parameter, whole along `mesh`. If it `averages`, ranks work on batches of their own."""
    held = dict(zip(shard.device_mesh._root_dims, shard.placements, strict=True))
    kept = {dim: cut for dim, cut in held.items() if dim not in mesh._root_dims} if len(held) > mesh.ndim else {}
    place = layout_of(shard.device_mesh._along(kept), tuple(kept.values())) if kept else place_of(shard.device)
    dtype = policy.param_dtype if policy.param_dtype and shard.is_floating_point() else shard.dtype
    storage = GatheredStorage(unattached(shard), place, dtype)  # type: ignore[arg-type]
    whole = make_tensor(storage, 0, storage.local_type)
    whole = assemble(storage.whole_type, whole) if isinstance(place, Layout) else whole
    whole._counter = shard._counter
    if not (modes.grad and shard.requires_grad):
        return whole, storage
    terms = layout_of(shard.device_mesh, tuple(kept.get(dim, _DividedSum()) for dim in held))

    def backward(grad: Tensor) -> Tensor:
        storage.release()
        return (
            regarded_as(grad.to(policy.reduce_dtype or dtype), shard._type.changed(place=terms)) if averages else grad
        )

    node = RedistributeBackward(shard, whole, backward)
    if not averages:
        # The gradient of the whole batch is a DTensor, which can go straight to the shards.
        node.output_types = (shard._type.changed(dtype),)
    attach(whole, node, 0)
    return whole, storage
