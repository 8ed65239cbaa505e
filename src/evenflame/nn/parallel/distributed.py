"""Another path to `DistributedDataParallel`."""

from evenflame.nn.parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
