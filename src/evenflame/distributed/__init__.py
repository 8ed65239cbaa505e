"""Several processes, on MPI. See `tensor` for programs whose results do not depend on how many there are."""

import importlib as _importlib
import os as _os
from typing import Any as _Any

from evenflame.distributed._algorithms import ReduceOp
from evenflame.distributed._buckets import GradBucket
from evenflame.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
)
from evenflame.distributed._errors import DistError, DistNetworkError, DistStoreError
from evenflame.distributed._groups import (
    Backend,
    GroupMember,
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_node_local_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    new_group,
    new_subgroups,
    new_subgroups_by_enumeration,
)
from evenflame.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from evenflame.distributed._point_to_point import P2POp, batch_isend_irecv, irecv, isend, recv, send
from evenflame.distributed._stores import FileStore, HashStore, PrefixStore, Store, TCPStore
from evenflame.distributed._work import Work

group = GroupMember
DistBackendError = DistError

# These load on first use, since programs that only ask `is_initialized()` should not wait for them.
_SUBMODULES = (
    "algorithms",
    "checkpoint",
    "constants",
    "device_mesh",
    "distributed_c10d",
    "elastic",
    "fsdp",
    "launcher",
    "nn",
    "optim",
    "tensor",
    "utils",
)
_DEFINED_IN = {
    "DeviceMesh": "device_mesh",
    "init_device_mesh": "device_mesh",
    "shard_batch": "tensor._batches",
}


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _DEFINED_IN:
        return getattr(_importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
    raise AttributeError(f"{__name__} has no {name!r}. If PyTorch has, it is not built yet.")


def is_available() -> bool:
    """Return True: one rank needs no MPI."""
    return True


def is_backend_available(backend: str) -> bool:
    """Return whether the name is one that CPU programs pass."""
    return backend.lower() in (Backend.GLOO, Backend.MPI)


def is_gloo_available() -> bool:
    """Return True: the name is accepted."""
    return True


def is_mpi_available() -> bool:
    """Return True: the name is accepted."""
    return True


def is_torchelastic_launched() -> bool:
    """Return whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in _os.environ


def is_nccl_available() -> bool:
    """Return False: NCCL needs GPUs."""
    return False


def is_xccl_available() -> bool:
    """Return False: XCCL needs GPUs."""
    return False


def is_ucc_available() -> bool:
    """Return False: the name is accepted, but UCC is not used."""
    return False


def get_default_backend_for_device(device: _Any) -> str:
    """Return "gloo", as PyTorch does for the CPU."""
    if str(device).partition(":")[0] != "cpu":
        raise ValueError(f"there is no back end for {device}: evenflame runs on CPUs only.")
    return Backend.GLOO


__all__ = [*(name for name in dir() if not name.startswith("_")), *_DEFINED_IN]
