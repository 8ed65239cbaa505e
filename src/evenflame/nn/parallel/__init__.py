"""Data parallelism by wrapping a module."""

import importlib
from typing import Any

from evenflame.nn.parallel.data_parallel import DataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]


def __getattr__(name: str) -> Any:
    # It is defined in a higher layer, which loads on first use.
    if name in __all__:
        return getattr(importlib.import_module("evenflame.distributed._replicas"), name)
    raise AttributeError(f"{__name__} has no {name!r}. If PyTorch has, it is not built yet.")
