"""The generalized Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import broadcast_all

__all__ = ["GeneralizedPareto"]


class GeneralizedPareto(Distribution):
    """Of excesses over `loc`. Its tail is heavy if `concentration` is positive, exponential at 0, and else bounded."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    has_rsample = True

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        end = (self.loc - self.scale / self.concentration).masked_fill(self.concentration >= 0, math.inf)
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale / (1 - self.concentration)).masked_fill(self.concentration >= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        shape = self.concentration
        return ((self.scale / (1 - shape)).square() / (1 - 2 * shape)).masked_fill(shape >= 0.5, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def log_survival_function(self, value: Tensor) -> Tensor:
        return -self._bent(ops.log1p, (self._checked(value) - self.loc) / self.scale, -0.5)

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(ops.expm1, -(-value).log1p(), 0.5)

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    def _bent(self, function: Callable[[Tensor], Tensor], x: Tensor, quadratic: float) -> Tensor:
        """`function(c * x) / c` for the concentration `c`. At 0 its series gives the value and the gradient."""
        is_zero = self.concentration == 0
        divisor = self.concentration.masked_fill(is_zero, 1)
        limit = x + quadratic * self.concentration * x.square()
        return ops.where(is_zero, limit, function(self.concentration * x) / divisor)
