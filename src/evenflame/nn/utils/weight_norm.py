"""The older form of `parametrizations.weight_norm`."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter
from evenflame.nn.utils._norms import lengths, with_lengths
from evenflame.nn.utils._recomputed import Recomputed

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


class WeightNorm(Recomputed):
    """The hook that `weight_norm` adds."""

    suffixes = "_g", "_v"

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, module: Module) -> Tensor:
        wanted, direction = self.sources(module)
        return with_lengths(wanted, direction, self.dim)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Replace the parameter `name` by lengths along `dim`, `name_g`, and directions, `name_v`."""
    weight = getattr(module, name).detach()
    return WeightNorm(name, dim).attach(module, Parameter(lengths(weight, dim)), Parameter(weight))


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    """Make the weight an ordinary parameter again, with its present value."""
    return WeightNorm.detach(module, name)
