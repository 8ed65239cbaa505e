from evenflame.distributed.fsdp import *  # noqa: F403
