"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import OddsOfSuccess
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.distributions.utils import broadcast_all
from evenflame.nn.functional import logsigmoid

__all__ = ["Bernoulli"]


class Bernoulli(OddsOfSuccess, ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._given(probs, logits)
        setattr(self, name, odds := broadcast_all(given)[0])
        super().__init__(odds.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_likelihood(self._checked(value), 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_likelihood(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(2, expand)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        (logits,) = natural_params
        return -logsigmoid(-logits)
