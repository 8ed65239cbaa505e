"""The continuous Bernoulli distribution."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import OddsOfSuccess
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.distributions.utils import broadcast_all

__all__ = ["ContinuousBernoulli"]


class ContinuousBernoulli(OddsOfSuccess, ExponentialFamily):
    """On [0, 1], with a density in proportion to `exp(logits * x)` (Loaiza-Ganem and Cunningham, 2019).

    Its closed forms are 0 / 0 at `probs` of one half, so between `lims` their series are used.
    """

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        name, given = self._given(probs, logits)
        setattr(self, name, odds := broadcast_all(given)[0])
        super().__init__(odds.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._of(self.logits, lambda t: -1 / (-t).expm1() - 1 / t, lambda t: 0.5 + t / 12 - t.pow(3) / 720)

    @property
    def variance(self) -> Tensor:
        return self._of(
            self.logits, lambda t: t.pow(-2) - (2 * (t / 2).sinh()).pow(-2), lambda t: 1 / 12 - t.square() / 240
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_normalizer(self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        x = self._checked(value).clamp(0, 1)

        def exact(t: Tensor) -> Tensor:
            return ((x - 1) * t.relu()).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1()

        return self._of(self.logits, exact, lambda t: x + x * (x - 1) * t * (0.5 + t * (2 * x - 1) / 12))

    def icdf(self, value: Tensor) -> Tensor:
        def exact(t: Tensor) -> Tensor:
            # A rising density is the mirror image of a falling one, whose formula cannot overflow.
            falling = (ops.where(t > 0, 1 - value, value) * (-t.abs()).expm1()).log1p() / -t.abs()
            return ops.where(t > 0, 1 - falling, falling).clamp(0, 1)

        def series(t: Tensor) -> Tensor:
            return value + value * (1 - value) * t * (0.5 + t * (1 - 2 * value) / 6)

        return self._of(self.logits, exact, series)

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.logits) - self.logits * self.mean

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return self._of(
            natural_params[0],
            lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(),
            lambda t: t / 2 + t.square() / 24 - t.pow(4) / 2880,
        )

    def _of(self, logits: Tensor, exact: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]) -> Tensor:
        """A function of the logits. It is computed in float64, since digits cancel just outside `lims`."""
        wide = logits.double()
        probs = wide.sigmoid()
        is_near = (probs > self._lims[0]) & (probs <= self._lims[1])
        return ops.where(is_near, series(wide), exact(wide.masked_fill(is_near, 1))).to(logits.dtype)
