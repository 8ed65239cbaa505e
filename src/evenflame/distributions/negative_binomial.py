"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import CountedTrials

__all__ = ["NegativeBinomial"]


class NegativeBinomial(CountedTrials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().relu()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.poisson(
            ops._standard_gamma(self.total_count.detach().expand(self._extended_shape(sample_shape)))
            * self.logits.exp()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        ways = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return ways.masked_fill(trials == 0, 0) + self._log_likelihood(value, self.total_count)
