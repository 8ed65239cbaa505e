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
from evenflame.distributions.utils import _sum_rightmost, lazy_property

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
        if not all(isinstance(x, Transform) for x in self.transforms):
            raise ValueError(f"expected a Transform or a list of them, but got {transforms}.")
        whole, event_dim = self._whole, len(base_distribution.event_shape)
        base_shape = base_distribution.batch_shape + base_distribution.event_shape
        if len(base_shape) < (needed := whole.domain.event_dim):
            raise ValueError(f"the transforms need {needed} dimensions, but samples have shape {list(base_shape)}.")
        shape = Size(whole.forward_shape(base_shape))
        if (broadcast := Size(whole.inverse_shape(shape))) != base_shape:
            base_distribution = base_distribution.expand(broadcast[: len(broadcast) - event_dim])
        if needed > event_dim:
            base_distribution = Independent(base_distribution, needed - event_dim)
        self.base_dist = base_distribution
        batch_dim = len(base_distribution.batch_shape)
        super().__init__(shape[:batch_dim], shape[batch_dim:], validate_args)

    @lazy_property
    def has_rsample(self) -> bool:
        return self.base_dist.has_rsample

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
        event_dim = len(self.event_shape)
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), event_dim - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(x, y), extra)
            y, event_dim = x, extra + transform.domain.event_dim
        return _sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape)) - stretch

    @property
    def _whole(self) -> Transform:
        return ComposeTransform(self.transforms)

    def _monotonize_cdf(self, probability: Tensor) -> Tensor:
        sign = self._whole.sign
        return sign * probability + (1 - sign) / 2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def cdf(self, value: Tensor) -> Tensor:
        return self._monotonize_cdf(self.base_dist.cdf(self._whole.inv(self._checked(value))))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._monotonize_cdf(value)))
