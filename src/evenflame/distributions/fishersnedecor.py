"""The F distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import log_beta
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.gamma import Gamma
from evenflame.distributions.utils import broadcast_all

__all__ = ["FisherSnedecor"]


class FisherSnedecor(Distribution):
    """Of the ratio of two chi-squared variables, each divided by its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.df2 / (self.df2 - 2)).masked_fill(self.df2 <= 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) * self.df2 / (self.df2 + 2)).masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        relative = 2 * (self.df1 + self.df2 - 2) / (self.df1 * (self.df2 - 4))
        return (relative * self.mean.square()).masked_fill(self.df2 <= 4, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        above, below = (Gamma(df / 2, df / 2, False).rsample(sample_shape) for df in (self.df1, self.df2))
        return (above / below).clamp_min(finfo(above.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.df1 / 2, self.df2 / 2
        odds = self._checked(value) * a / b
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(ops.stack([a, b], -1))
