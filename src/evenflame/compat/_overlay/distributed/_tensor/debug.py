from evenflame.distributed.tensor.debug import *  # noqa: F403
