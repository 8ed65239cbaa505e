"""Tensors spread over a mesh of ranks. A program on them gives the bits that it gives in one process."""

from evenflame.distributed.device_mesh import DeviceMesh, init_device_mesh
from evenflame.distributed.tensor import _planning
from evenflame.distributed.tensor._constructors import empty, full, ones, rand, randn, zeros
from evenflame.distributed.tensor._distribute import distribute_module, distribute_tensor
from evenflame.distributed.tensor._dtensor import DTensor
from evenflame.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

__all__ = [
    "DTensor",
    "DeviceMesh",
    "Partial",
    "Placement",
    "Replicate",
    "Shard",
    "distribute_module",
    "distribute_tensor",
    "empty",
    "full",
    "init_device_mesh",
    "ones",
    "rand",
    "randn",
    "zeros",
]
