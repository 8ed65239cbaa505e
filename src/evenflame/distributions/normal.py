"""The normal distribution."""

from __future__ import annotations

import math

from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions._families import LOG_ROOT_TAU, LocationScale
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.distributions.utils import broadcast_all

__all__ = ["Normal"]


class Normal(LocationScale, ExponentialFamily):
    """With mean `loc` and standard deviation `scale`."""

    _mean_carrier_measure = 0

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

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

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.loc / self.variance, -0.5 / self.variance

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        linear, quadratic = natural_params
        return 0.5 * (-math.pi / quadratic).log() - linear.square() / (4 * quadratic)
