"""Another path to the names of `distributed`, and two private ones that libraries call."""

from evenflame import distributed as _distributed
from evenflame.distributed import *  # noqa: F403
from evenflame.distributed._groups import world as _get_default_group  # noqa: F401
from evenflame.distributed._job import default_store as _get_default_store  # noqa: F401
from evenflame.distributed.constants import default_pg_timeout

__all__ = ["default_pg_timeout"]
__all__ += _distributed.__all__
