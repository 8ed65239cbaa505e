"""An optimizer whose state is shared out among the ranks."""

from evenflame.distributed.optim._zero_redundancy import ZeroRedundancyOptimizer

__all__ = ["ZeroRedundancyOptimizer"]
