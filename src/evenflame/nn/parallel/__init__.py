"""Data parallelism by wrapping a module."""

from typing import Any

from evenflame.nn.parallel.data_parallel import DataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]


def __getattr__(name: str) -> Any:
    # It is defined in a higher layer, which loads on first use.
    if name == "DistributedDataParallel":
        from evenflame.distributed._replicas import DistributedDataParallel

        return DistributedDataParallel
    raise AttributeError(f"{__name__} has no {name!r}. If PyTorch has, it is not built yet.")
