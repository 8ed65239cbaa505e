"""What several distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits
from evenflame.nn.functional import logsigmoid

LOG_ROOT_TAU = 0.9189385332046728


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function, over the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class LocationScale(Distribution):
    """`loc + scale * z`, where a subclass gives the law of the standard `z`.

    It has no `__init__`, since other libraries' subclasses reach `Distribution`'s with `super(Normal, self)`.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    loc: Tensor
    scale: Tensor

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._noise(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standard_log_prob(self._standardized(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard_cdf(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._standard_icdf(value)

    def _noise(self, shape: Size) -> Tensor:
        return self._standard_icdf(self.loc.new_empty(shape).uniform_().clamp_min(finfo(self.loc.dtype).eps / 4))

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _standard_cdf(self, z: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _standard_icdf(self, p: Tensor) -> Tensor:
        raise self._lacks("icdf")


class OddsOfSuccess(Distribution):
    """Of trials whose chance is given by either `probs` or `logits`. The other is worked out when needed."""

    @staticmethod
    def _given(probs: Any, logits: Any) -> tuple[str, Any]:
        if (probs is None) == (logits is None):
            raise ValueError("give either probs or logits, and not both.")
        return ("logits", logits) if probs is None else ("probs", probs)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @property
    def param_shape(self) -> Size:
        return self.batch_shape

    def _log_likelihood(self, successes: Tensor | float, failures: Tensor | float) -> Tensor:
        # Selected, not multiplied: a count of zero adds nothing, even at infinite odds.
        won, lost = logsigmoid(self.logits), logsigmoid(-self.logits)
        won, lost = (ops.where(x.isinf() & (n == 0), 0, x) for x, n in ((won, successes), (lost, failures)))
        return successes * won + failures * lost

    def _enumerated(self, count: int, expand: bool) -> Tensor:
        values = ops.arange(count, dtype=self.probs.dtype, device=self.probs.device)
        values = values.view(-1, *[1] * len(self.batch_shape))
        return values.expand(-1, *self.batch_shape) if expand else values


class CountedTrials(OddsOfSuccess):
    """With a `total_count` of trials, or of failures."""

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._given(probs, logits)
        odds, count = broadcast_all(*broadcast_all(given), total_count)
        self.total_count = count.to(odds.dtype)
        setattr(self, name, odds)
        super().__init__(odds.shape, validate_args=validate_args)
