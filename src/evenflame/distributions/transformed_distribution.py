"""Distributions of transformed samples."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.grad_mode import no_grad
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.independent import Independent
from evenflame.distributions.transforms import ComposeTransform, Transform
from evenflame.distributions.utils import _sum_rightmost

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """The law of a sample of `base_distribution` after each of `transforms` in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        whole, event_dim = ComposeTransform(self.transforms), len(base_distribution.event_shape)
        shape = Size(whole.forward_shape(base_distribution._extended_shape()))
        if len(shape) < whole.event_dim:
            raise ValueError(f"the transforms need {whole.event_dim} dimensions, but samples have shape {list(shape)}.")
        if shape != base_distribution._extended_shape():
            base_distribution = base_distribution.expand(shape[: len(shape) - event_dim])
        if whole.event_dim > event_dim:
            base_distribution = Independent(base_distribution, whole.event_dim - event_dim)
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        super().__init__(base_distribution.batch_shape, base_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        extra = len(self.event_shape) - last.event_dim
        return constraints.independent(last, extra) if extra else last

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._whole(self.base_dist.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y = self._checked(value)
        stretch: Tensor | float = 0.0
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            stretch = stretch + _sum_rightmost(
                transform.log_abs_det_jacobian(x, y), len(self.event_shape) - transform.event_dim
            )
            y = x
        return self.base_dist.log_prob(y) - stretch

    @property
    def _whole(self) -> Transform:
        return ComposeTransform(self.transforms)

    def _oriented(self, probability: Tensor) -> Tensor:
        sign = self._whole.sign
        return sign * probability + (1 - sign) / 2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole.inv(self._checked(value))))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._oriented(value)))
