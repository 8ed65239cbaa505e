"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import log_beta
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.nn.functional import one_hot

__all__ = ["Dirichlet"]


class Dirichlet(ExponentialFamily):
    """Over vectors of probabilities, whose mean is in proportion to `concentration`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration must have at least one dimension.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).relu()
        mode = excess / excess.sum(-1, keepdim=True)
        corner = one_hot(mode.argmax(-1), mode.shape[-1]).to(mode.dtype)
        return ops.where((self.concentration < 1).all(-1, keepdim=True), corner, mode)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        limits = finfo(self.concentration.dtype)
        # In float64, since small concentrations draw numbers that would all underflow together.
        weights = ops._standard_gamma(self.concentration.double().expand(self._extended_shape(sample_shape)))
        shares = (weights / weights.sum(-1, keepdim=True)).to(self.concentration.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        return ops.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - log_beta(self.concentration)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        (concentration,) = natural_params
        return log_beta(concentration)
