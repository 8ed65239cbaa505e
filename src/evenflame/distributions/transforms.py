"""Invertible maps with known Jacobians. All of these keep the number of dimensions."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, Self

from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.distributions import constraints
from evenflame.distributions.utils import _sum_rightmost, broadcast_all
from evenflame.nn.functional import logsigmoid, softplus

__all__ = [
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "PowerTransform",
    "SigmoidTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class Transform:
    """A subclass gives `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the last pair is remembered, so that inverting a result is exact.
    """

    bijective = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, but got {cache_size}.")
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = None, None

    def __call__(self, x: Tensor) -> Tensor:
        return self._last[1] if x is self._last[0] else self._remembered(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._last[0] if y is self._last[1] else self._remembered(self._inverse(y), y)[0]

    def _remembered(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._last = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def sign(self) -> Any:
        """1 if the map rises, and -1 if it falls."""
        raise NotImplementedError

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise NotImplementedError("transforms that change the number of dimensions are not implemented.")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        return _Inverse(self)

    def with_cache(self, cache_size: int = 1) -> Self:
        other = copy.copy(self)
        Transform.__init__(other, cache_size)
        return other

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, original: Transform) -> None:
        super().__init__()
        self._original, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain

    @property
    def inv(self) -> Transform:
        return self._original

    @property
    def sign(self) -> Any:
        return self._original.sign

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._original.inverse_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._original(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)


class ComposeTransform(Transform):
    """Each of `parts` in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() for part in parts] if cache_size else list(parts)
        self.bijective = all(part.bijective for part in parts)
        ends = (parts[0].domain, parts[-1].codomain) if parts else (constraints.real, constraints.real)
        event_dim = max((part.event_dim for part in parts), default=0)
        self.domain, self.codomain = (constraints.independent(end, event_dim - end.event_dim) for end in ends)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda so_far, part: part.forward_shape(so_far), self.parts, shape)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = _sum_rightmost(ops.zeros_like(x), self.event_dim)
        for part in self.parts:
            before, x = x, part(x)
            total = total + _sum_rightmost(part.log_abs_det_jacobian(before, x), self.event_dim - part.event_dim)
        return total

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part.inv(value), reversed(self.parts), y)


identity_transform = ComposeTransform([])


class AffineTransform(Transform):
    """`loc + scale * x`."""

    bijective = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(shape, *(getattr(x, "shape", ()) for x in (self.loc, self.scale)))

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

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(shape, self.exponent.shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class ExpTransform(Transform):
    """`exp(x)`."""

    domain, codomain = constraints.real, constraints.positive
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`, kept off 0 and 1."""

    domain, codomain = constraints.real, constraints.unit_interval
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.sigmoid().clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(Transform):
    """`log(1 + exp(x))`."""

    domain, codomain = constraints.real, constraints.positive
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(Transform):
    """`tanh(x)`. It saturates, so give it `cache_size=1` to invert its results."""

    domain, codomain = constraints.real, constraints.interval(-1.0, 1.0)
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return scalar_math.log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)
