"""The Laplace distribution."""

from __future__ import annotations

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.distributions._families import LocationScale
from evenflame.distributions.utils import broadcast_all

__all__ = ["Laplace"]


class Laplace(LocationScale):
    """Two exponential tails, back to back at `loc`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - scalar_math.log(2)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return 0.5 * (z.clamp_max(0).exp() - (-z.relu()).expm1())

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return ops.where(p < 0.5, (2 * p).log(), -(2 - 2 * p).log())
