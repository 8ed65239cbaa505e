"""Data loading, activation checkpointing and small helpers. Each loads on first use."""

import importlib as _importlib
import importlib.util as _importlib_util
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from evenflame.utils._swapping import swap_tensors

if _TYPE_CHECKING:
    from evenflame.utils import benchmark, checkpoint, data, dlpack, flop_counter, hooks, mkldnn

__all__ = ["benchmark", "checkpoint", "data", "dlpack", "flop_counter", "hooks", "mkldnn", "swap_tensors"]


def __getattr__(name: str) -> _Any:
    if _importlib_util.find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"evenflame.utils has no {name!r}. If PyTorch has, it is not built yet.")
    return _importlib.import_module(f"{__name__}.{name}")
