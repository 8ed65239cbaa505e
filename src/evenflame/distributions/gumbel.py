"""The Gumbel distribution."""

from __future__ import annotations

import math

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions._families import LocationScale
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import AffineTransform, ExpTransform
from evenflame.distributions.uniform import Uniform
from evenflame.distributions.utils import broadcast_all, euler_constant

__all__ = ["Gumbel"]


class Gumbel(LocationScale, TransformedDistribution):
    """The limit of the largest of many samples, with mode `loc`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits = finfo(self.loc.dtype)
        uniform = Uniform(ops.full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args)
        logarithm = ExpTransform().inv
        steps = [logarithm, AffineTransform(0.0, -1.0), logarithm, AffineTransform(self.loc, -self.scale)]
        super().__init__(uniform, steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()
