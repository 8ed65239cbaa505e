"""The Cauchy distribution."""

from __future__ import annotations

import math

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame._ops import scalar_math
from evenflame.distributions._families import LocationScale
from evenflame.distributions.utils import broadcast_all

__all__ = ["Cauchy"]


class Cauchy(LocationScale):
    """With median `loc`, and half its width at half its height `scale`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return ops.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return ops.full_like(self.loc, math.inf)

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()

    def _noise(self, shape: Size) -> Tensor:
        return self.loc.new_empty(shape).cauchy_()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - scalar_math.log(math.pi)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / math.pi

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return (math.pi * (p - 0.5)).tan()
