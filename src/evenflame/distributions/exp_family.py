"""Exponential families."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.grad_mode import enable_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.autograd import grad
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import _sum_rightmost

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """Of density `exp(<statistics(x), natural parameters> - log normalizer + carrier(x))`.

    A subclass gives `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`. Its entropy and its divergence
    from its own kind then follow, since the normalizer's gradient is the mean of the statistics.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("natural parameters")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("log normalizer")

    @property
    def _mean_carrier_measure(self) -> float:
        raise self._lacks("mean carrier measure")

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        return self._tangent_plane([ops.zeros_like(x) for x in self._natural_params]) - carrier

    def _tangent_plane(self, at: Sequence[Tensor]) -> Tensor:
        """The log normalizer, continued in a straight line from these natural parameters to those `at`."""
        with enable_grad():
            own = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in self._natural_params]
            height = self._log_normalizer(*own)
            slopes = grad(height.sum(), own, create_graph=True)
        for start, end, slope in zip(own, at, slopes, strict=True):
            height = height + _sum_rightmost(slope * (end - start), start.ndim - len(self.batch_shape))
        return height
