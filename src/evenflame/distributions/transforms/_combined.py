"""Transforms that are made of others."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.transforms._base import Transform
from evenflame.distributions.utils import _sum_rightmost, lazy_property


def _widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(Transform):
    """Each of `parts` in turn."""

    _settings = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() for part in parts] if cache_size else list(parts)

    def _event_dims(self) -> tuple[int, int]:
        """The fewest dimensions of an event, before and after, that give every part as many as it needs."""
        before = gained = 0
        for part in self.parts:
            before = max(before, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        return before, before + gained

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return _widened(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @constraints.dependent_property
    def codomain(self) -> constraints.Constraint:
        return _widened(self.parts[-1].codomain, self._event_dims()[1]) if self.parts else constraints.real

    @lazy_property
    def bijective(self) -> bool:
        return all(part.bijective for part in self.parts)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _inverted(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda so_far, part: part.forward_shape(so_far), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda so_far, part: part.inverse_shape(so_far), reversed(self.parts), shape)

    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim = self.domain.event_dim
        total = _sum_rightmost(ops.zeros_like(x), event_dim)
        for at, part in enumerate(self.parts, 1):
            after, extra = y if at == len(self.parts) else part(x), event_dim - part.domain.event_dim
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, after), extra)
            x, event_dim = after, extra + part.codomain.event_dim
        return total

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """`base_transform`, with more dimensions counted as part of one event."""

    _settings = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache() if cache_size else base_transform
        self.reinterpreted_batch_ndims, self.bijective = reinterpreted_batch_ndims, base_transform.bijective

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @constraints.dependent_property
    def codomain(self) -> constraints.Constraint:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.inverse_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(_with_event(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(_with_event(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"


def _with_event(x: Tensor, constraint: constraints.Constraint) -> Tensor:
    if x.ndim < constraint.event_dim:
        raise ValueError(f"expected at least {constraint.event_dim} dimensions, but got shape {list(x.shape)}.")
    return x


class _Piecewise(Transform):
    """One transform for each piece of a tensor along `dim`."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms = [part.with_cache() for part in tseq] if cache_size else list(tseq)
        self.dim, self.bijective = dim, all(part.bijective for part in tseq)

    def _cut(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _join(self, pieces: list[Tensor], dim: int) -> Tensor:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        return self._join([part(piece) for part, piece in zip(self.transforms, self._cut(x), strict=True)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._cut(y), strict=True)
        return self._join([part.inv(piece) for part, piece in pairs], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(before, after), self.event_dim - part.event_dim)
            for part, before, after in zip(self.transforms, self._cut(x), self._cut(y), strict=True)
        ]
        dim = self.dim % x.ndim
        is_within_event = dim >= x.ndim - self.event_dim
        return functools.reduce(ops.add, terms) if is_within_event else self._join(terms, dim)


class CatTransform(_Piecewise):
    """One transform for each run of `lengths` along `dim`."""

    _settings = ("transforms", "dim", "lengths")

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = list(lengths or [1] * len(tseq))
        if len(self.lengths) != len(tseq):
            raise ValueError(f"CatTransform: {len(tseq)} transforms do not fit the lengths {self.lengths}.")
        self.length = sum(self.lengths)
        self.domain = constraints.cat([part.domain for part in tseq], dim, self.lengths)
        self.codomain = constraints.cat([part.codomain for part in tseq], dim, self.lengths)

    def _cut(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _join(self, pieces: list[Tensor], dim: int) -> Tensor:
        return ops.cat(pieces, dim)


class StackTransform(_Piecewise):
    """One transform for each index along `dim`."""

    _settings = ("transforms", "dim")

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)

    def _cut(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def _join(self, pieces: list[Tensor], dim: int) -> Tensor:
        return ops.stack(pieces, dim)
