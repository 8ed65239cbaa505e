"""The absolute value of a distribution that is symmetric about 0."""

from __future__ import annotations

import math
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.distributions import constraints
from evenflame.distributions.transformed_distribution import TransformedDistribution


class Folded(TransformedDistribution):
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    base_dist: Any

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(ops.as_tensor(value, self.scale.dtype))
        return ops.where(value < 0, -math.inf, self.base_dist.log_prob(value) + scalar_math.log(2))

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((1 + value) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - scalar_math.log(2)
