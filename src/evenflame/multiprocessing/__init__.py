"""Python's `multiprocessing`, and a way to run one function in several processes."""

import multiprocessing as _multiprocessing
from multiprocessing import *

from evenflame.multiprocessing._strategies import get_all_sharing_strategies, get_sharing_strategy, set_sharing_strategy
from evenflame.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    SpawnContext,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += _multiprocessing.__all__
