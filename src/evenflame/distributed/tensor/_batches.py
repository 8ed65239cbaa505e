"""Data parallelism that changes no bit."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from evenflame._core.pytree import map_tensors
from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._objects import from_everyone
from evenflame.distributed._unrecorded import unrecorded
from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.tensor._dtensor import DTensor, relocate
from evenflame.distributed.tensor._geometry import checked_placements
from evenflame.distributed.tensor._layout import Layout, layout_of
from evenflame.distributed.tensor.placement_types import Shard
from evenflame.optim import Optimizer
from evenflame.random import initial_seed

_SMALLEST_SHARED = 1 << 16  # In bytes. Updating a smaller parameter everywhere costs less than a message.


@functools.cache
def _compare_seeds_once(group: ProcessGroup) -> None:
    if len(set(from_everyone(group, initial_seed(), "shard_batch"))) > 1:
        message = "shard_batch: ranks have different seeds, so their models and batches may differ. Call manual_seed."
        warnings.warn(message, stacklevel=3)


def shard_batch(*batch: Any, device_mesh: DeviceMesh | None = None, dim: int = 0) -> Any:
    """Cut a batch that every rank has whole, so that each works on its own samples.

    Tensors may lie in tuples, lists and dicts. One argument gives one result, and several a tuple. The model and
    optimizer stay as they are, and get the one-process gradients. The mesh defaults to all ranks.
    """
    mesh = _mesh_or_default(device_mesh)
    _compare_seeds_once(mesh._group(range(mesh.ndim)))

    def cut(x: Tensor) -> Tensor:
        if not x.ndim:
            return x
        return relocate(x, layout_of(mesh, checked_placements([Shard(dim)] * mesh.ndim, mesh, x.ndim), x.device))

    return map_tensors(cut, batch[0] if len(batch) == 1 else batch)


def shard_optimizer(optimizer: Optimizer, device_mesh: DeviceMesh | None = None) -> Optimizer:
    """Under `shard_batch`, let each rank update only its share of the weights. No bit changes. Return `optimizer`.

    Parameters stay whole, plain tensors. The gradients and the optimizer's state of the large ones become DTensors, so
    all ranks must take part in reading those, and `distributed.checkpoint` is the way to save them.
    """
    mesh = _mesh_or_default(device_mesh)
    for parameter in (x for group in optimizer.param_groups for x in group["params"]):
        dims = [dim for dim in parameter._type.dim_order if parameter.shape[dim] >= mesh.size()]
        if dims and mesh.size() > 1 and parameter.nbytes >= _SMALLEST_SHARED and not isinstance(parameter, DTensor):
            state = parameter._own_autograd()
            state.grad_place, state.accumulator = layout_of(mesh, (Shard(dims[0]),) * mesh.ndim), None
    # State is whole when it is new, and when it has been loaded.
    optimizer.register_step_pre_hook(_shard_state)
    optimizer.register_step_post_hook(_shard_state)
    return optimizer


def _shard_state(optimizer: Optimizer, *arguments: Any) -> None:
    for parameter, state in optimizer.state.items():
        if isinstance(parameter, Tensor) and isinstance(layout := parameter._autograd.grad_place, Layout):
            for name, x in state.items():
                if type(x) is Tensor and x.shape == parameter.shape:
                    with unrecorded():
                        state[name] = relocate(x, layout)
