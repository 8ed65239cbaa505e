"""The normal distribution."""

from __future__ import annotations

import math

from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions._families import LOG_ROOT_TAU, LocationScale

__all__ = ["Normal"]


class Normal(LocationScale):
    """With mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TAU)

    def _noise(self, shape: Size) -> Tensor:
        return self.loc.new_empty(shape).normal_()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * z.square() - LOG_ROOT_TAU

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return 0.5 * (z * -math.sqrt(0.5)).erfc()

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return math.sqrt(2) * (2 * p - 1).erfinv()
