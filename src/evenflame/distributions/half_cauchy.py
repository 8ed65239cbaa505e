"""The half-Cauchy distribution."""

from __future__ import annotations

import math

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions._folded import Folded
from evenflame.distributions.cauchy import Cauchy
from evenflame.distributions.transforms import AbsTransform

__all__ = ["HalfCauchy"]


class HalfCauchy(Folded):
    """Of the absolute value of `Cauchy(0, scale)`."""

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Cauchy(0, scale, validate_args=False), AbsTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return ops.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance
