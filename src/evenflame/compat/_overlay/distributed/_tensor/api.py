from evenflame.distributed.tensor import *  # noqa: F403
