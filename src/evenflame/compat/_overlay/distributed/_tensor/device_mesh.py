from evenflame.distributed.device_mesh import *  # noqa: F403
