"""Mixtures."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.categorical import Categorical
from evenflame.distributions.distribution import Distribution

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """A categorical choice along the last batch dimension of `component_distribution`."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        batch = component_distribution.batch_shape
        if not isinstance(mixture_distribution, Categorical) or mixture_distribution.param_shape[-1:] != batch[-1:]:
            raise ValueError(f"MixtureSameFamily: expected a Categorical over the last dimension of {list(batch)}.")
        self.mixture_distribution = mixture_distribution.expand(batch[:-1])
        self.component_distribution = component_distribution
        super().__init__(batch[:-1], component_distribution.event_shape, validate_args)
        self._dim = -1 - len(self.event_shape)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def _averaged(self, x: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (x * weights.reshape(*weights.shape, *[1] * len(self.event_shape))).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        return self._averaged(
            self.component_distribution.variance
            + (self.component_distribution.mean - self.mean.unsqueeze(self._dim)).square()
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * -self._dim).expand(*chosen.shape, 1, *self.event_shape)
        return self.component_distribution.sample(sample_shape).gather(self._dim, index).squeeze(self._dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._dim)))
