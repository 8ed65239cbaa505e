"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame import special
from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import broadcast_all

__all__ = ["VonMises"]


class VonMises(Distribution):
    """Of an angle near `loc`. Samples lie in [-pi, pi), and the mean and variance are the circular ones."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw by rejection from a wrapped Cauchy distribution (Best and Fisher, 1979)."""
        shape, kappa = self._extended_shape(sample_shape), self.concentration.double()
        tau = 1 + (1 + 4 * kappa.square()).sqrt()
        rho = 2 * kappa / (tau + (2 * tau).sqrt())
        r = (rho + 1 / rho) / 2
        angle, is_pending = kappa.new_zeros(shape), ops.ones(shape, dtype=bool, device=kappa.device)
        while is_pending.any():
            turn, test = kappa.new_empty((2, *shape)).uniform_()
            z = (2 * math.pi * turn).cos()
            cosine = ((1 + r * z) / (r + z)).clamp(-1, 1)
            c = kappa * (r - cosine)
            angle = ops.where(is_pending, cosine.acos().copysign(turn - 0.5), angle)
            is_pending &= (c / test).log() + 1 < c  # False for NaN, so the loop ends.
        return ((angle + self.loc + math.pi) % (2 * math.pi) - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        kappa = self.concentration
        return kappa * ((self._checked(value) - self.loc).cos() - 1) - (2 * math.pi * special.i0e(kappa)).log()
