"""The multinomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._choices import Choices
from evenflame.distributions.binomial import Binomial

__all__ = ["Multinomial"]


class Multinomial(Choices):
    """How often each category comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one int for the whole batch.")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return self.probs.new_zeros(self._extended_shape(sample_shape)).scatter_add(
            -1, draws, self.probs.new_ones(draws.shape)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        ways = (self._checked(value).sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return ways + (value * ops.where((value == 0) & self.logits.isinf(), 0, self.logits)).sum(-1)

    def entropy(self) -> Tensor:
        counts = Binomial(self.total_count, self.probs, validate_args=False)
        values = counts.enumerate_support(expand=False)
        log_factorials = (values + 1).lgamma()
        expected = (counts.log_prob(values).exp() * log_factorials).sum((0, -1))
        return self.total_count * self._categorical.entropy() + expected - log_factorials.flatten()[-1]
