"""Data parallelism in which each rank stores only a shard of each parameter, gradient and optimizer state."""

from evenflame.distributed.fsdp._api import FSDPModule, fully_shard, register_fsdp_forward_method
from evenflame.distributed.fsdp._policies import CPUOffloadPolicy, MixedPrecisionPolicy, OffloadPolicy

__all__ = [
    "CPUOffloadPolicy",
    "FSDPModule",
    "MixedPrecisionPolicy",
    "OffloadPolicy",
    "fully_shard",
    "register_fsdp_forward_method",
]
