from evenflame.distributed.tensor.experimental import *  # noqa: F403
