"""The logistic normal distribution."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.normal import Normal
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import StickBreakingTransform

__all__ = ["LogisticNormal"]


class LogisticNormal(TransformedDistribution):
    """Over vectors of probabilities: normal vectors, one element shorter, after `StickBreakingTransform`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.simplex
    has_rsample = True
    base_dist: Any

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(normal.expand(normal.batch_shape or [1]), StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.base_dist.scale
