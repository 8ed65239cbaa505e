"""The geometric distribution."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import OddsOfSuccess
from evenflame.distributions.utils import broadcast_all

__all__ = ["Geometric"]


class Geometric(OddsOfSuccess):
    """The number of failures before the first success."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._given(probs, logits)
        setattr(self, name, odds := broadcast_all(given)[0])
        super().__init__(odds.shape, validate_args=validate_args)
        if self._validate_args and probs is not None:
            self._require("parameter probs", odds, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        waiting_time = self.probs.new_empty(self._extended_shape(sample_shape)).exponential_()
        return (waiting_time / -(-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_likelihood(1, self._checked(value))

    def entropy(self) -> Tensor:
        return -self._log_likelihood(1, self.mean)
