"""Differentiable stand-ins for a categorical draw: the Gumbel softmax (Jang and others, 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._choices import Choices
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import ExpTransform
from evenflame.distributions.utils import clamp_probs

__all__ = ["ExpRelaxedCategorical", "RelaxedOneHotCategorical"]


class ExpRelaxedCategorical(Choices):
    """Of the logarithm of a `RelaxedOneHotCategorical` sample."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = self.logits.new_empty(self._extended_shape(sample_shape)).uniform_()
        gumbel = -(-clamp_probs(uniform).log()).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, temperature = self.event_shape[0], ops.as_tensor(self.temperature, self.logits.dtype)
        scores = (self.logits - self._checked(value) * temperature).log_softmax(-1)
        return scores.sum(-1) + (count - 1) * temperature.log() + temperature.new_full((), count).lgamma()


class RelaxedOneHotCategorical(TransformedDistribution):
    """Over vectors of probabilities. As `temperature` falls, they near one-hot vectors."""

    arg_constraints = ExpRelaxedCategorical.arg_constraints
    support = constraints.simplex
    has_rsample = True
    base_dist: ExpRelaxedCategorical

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs
