"""Transforms of each element alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.transforms._base import Transform
from evenflame.distributions.utils import _sum_rightmost, broadcast_all
from evenflame.nn.functional import logsigmoid, softplus


class AffineTransform(Transform):
    """`loc + scale * x`."""

    bijective = True
    _settings = ("loc", "scale", "event_dim")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self._event_dim = event_dim

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self._event_dim) if self._event_dim else constraints.real

    codomain = domain

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(shape, *(getattr(x, "shape", ()) for x in (self.loc, self.scale)))

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class PowerTransform(Transform):
    """`x ** exponent`, of positive numbers."""

    domain = codomain = constraints.positive
    bijective = True
    _settings = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class ExpTransform(Transform):
    """`exp(x)`."""

    domain, codomain = constraints.real, constraints.positive
    bijective, sign, _settings = True, 1, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`, kept off 0 and 1."""

    domain, codomain = constraints.real, constraints.unit_interval
    bijective, sign, _settings = True, 1, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.sigmoid().clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(Transform):
    """`log(1 + exp(x))`."""

    domain, codomain = constraints.real, constraints.positive
    bijective, sign, _settings = True, 1, ()

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(Transform):
    """`tanh(x)`. It saturates, so give it `cache_size=1` to invert its results."""

    domain, codomain = constraints.real, constraints.interval(-1.0, 1.0)
    bijective, sign, _settings = True, 1, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return scalar_math.log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)


class AbsTransform(Transform):
    """`abs(x)`. Its inverse gives the positive root."""

    domain, codomain = constraints.real, constraints.positive
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class CumulativeDistributionTransform(Transform):
    """`distribution.cdf(x)`, from which copulas are made."""

    codomain = constraints.unit_interval
    bijective, sign = True, 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return self.distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
