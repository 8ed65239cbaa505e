"""Differentiable stand-ins for a Bernoulli draw (Maddison and others, 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import OddsOfSuccess
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import SigmoidTransform
from evenflame.distributions.utils import broadcast_all, clamp_probs
from evenflame.nn.functional import logsigmoid

__all__ = ["LogitRelaxedBernoulli", "RelaxedBernoulli"]


class LogitRelaxedBernoulli(OddsOfSuccess):
    """Of the logit of a `RelaxedBernoulli` sample: logistic noise plus `logits`, over `temperature`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        name, given = self._given(probs, logits)
        setattr(self, name, odds := broadcast_all(given)[0])
        super().__init__(odds.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = self.logits.new_empty(self._extended_shape(sample_shape)).uniform_()
        return (self.logits + clamp_probs(uniform).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise, temperature = broadcast_all(self._checked(value) * self.temperature - self.logits, self.temperature)
        return temperature.log() + logsigmoid(noise) + logsigmoid(-noise)


class RelaxedBernoulli(TransformedDistribution):
    """On (0, 1). As `temperature` falls, it nears a Bernoulli distribution."""

    arg_constraints = LogitRelaxedBernoulli.arg_constraints
    support = constraints.unit_interval
    has_rsample = True
    base_dist: LogitRelaxedBernoulli

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs
