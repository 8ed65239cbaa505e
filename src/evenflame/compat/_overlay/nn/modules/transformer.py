"""Private helpers of PyTorch's that models import."""

import copy
from typing import Any

from evenflame import nn


def _get_clones(module: nn.Module, count: int, /) -> nn.ModuleList:
    return nn.ModuleList(copy.deepcopy(module) for _ in range(count))


def _get_activation_fn(name: str, /) -> Any:
    return getattr(nn.functional, name)
