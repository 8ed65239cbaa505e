from evenflame.distributed.tensor.placement_types import *  # noqa: F403
