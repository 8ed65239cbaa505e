"""Student's t distribution."""

from __future__ import annotations

import math

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions import constraints
from evenflame.distributions._families import LocationScale
from evenflame.distributions.utils import broadcast_all

__all__ = ["StudentT"]


class StudentT(LocationScale):
    """With `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        return (
            (self.scale.square() * self.df / (self.df - 2))
            .masked_fill(self.df <= 2, math.inf)
            .masked_fill(self.df <= 1, math.nan)
        )

    def entropy(self) -> Tensor:
        half = 0.5 * self.df
        return self.scale.log() + self._log_area() + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())

    def _log_area(self) -> Tensor:
        return 0.5 * (math.pi * self.df).log() + (0.5 * self.df).lgamma() - (0.5 * self.df + 0.5).lgamma()

    def _noise(self, shape: Size) -> Tensor:
        half = 0.5 * self.df.expand(shape)
        return self.loc.new_empty(shape).normal_() * (half / ops._standard_gamma(half)).sqrt()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * (self.df + 1) * (z.square() / self.df).log1p() - self._log_area()
