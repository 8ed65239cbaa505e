"""The Weibull distribution."""

from __future__ import annotations

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.exponential import Exponential
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import AffineTransform, PowerTransform
from evenflame.distributions.utils import broadcast_all, euler_constant

__all__ = ["Weibull"]


class Weibull(TransformedDistribution):
    """With the distribution function `1 - exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ops.ones_like(self.scale), validate_args), steps, validate_args)

    @property
    def concentration_reciprocal(self) -> Tensor:
        return 1 / self.concentration

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).pow(1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 + 2 / self.concentration).lgamma().exp() - self.mean.square()

    def entropy(self) -> Tensor:
        return 1 + euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log()
