"""Data parallelism that changes no bit."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from evenflame._core.pytree import map_tensors
from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._objects import from_everyone
from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.tensor._dtensor import relocate
from evenflame.distributed.tensor._geometry import checked_placements
from evenflame.distributed.tensor._layout import layout_of
from evenflame.distributed.tensor.placement_types import Shard
from evenflame.random import initial_seed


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
