"""The base of all transforms, and their inverses."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints


class Transform:
    """A subclass gives `domain`, `codomain`, `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the last pair is remembered, so that inverting a result is exact.
    """

    bijective = False
    domain: Any
    codomain: Any
    _settings: tuple[str, ...] | None = None
    """The attributes that say which map of its class this is. With None, it equals only itself."""

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, but got {cache_size}.")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        self._inv: Any = None
        super().__init__()  # A subclass may also be a Module.

    def __call__(self, x: Tensor) -> Tensor:
        known_x, known_y = self._cached_x_y
        return known_y if x is known_x else self._remembered(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        known_x, known_y = self._cached_x_y
        return known_x if y is known_y else self._remembered(self._inverse(y), y)[0]

    def _remembered(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached_x_y = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no _call.")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse.")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian.")

    @property
    def sign(self) -> Any:
        """1 if the map rises, and -1 if it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign.")

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self} changes the number of dimensions. Use domain.event_dim or codomain.event_dim.")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        inverse = None if self._inv is None else self._inv()
        if inverse is None:
            inverse = self._inverted()
            self._inv = weakref.ref(inverse)  # Weak, since the inverse refers back.
        return inverse

    def _inverted(self) -> Transform:
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        other = copy.copy(self)
        vars(other).update(vars(Transform(cache_size)))
        return other

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def __eq__(self, other: object) -> bool:
        if self._settings is None or type(self) is not type(other):
            return self is other
        return all(_are_equal(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return id(self) if self._settings is None else hash(type(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: None if isinstance(x, weakref.ref) else x for name, x in vars(self).items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _are_equal(a: Any, b: Any) -> bool:
    same = a is b or a == b
    return bool(same.all()) if isinstance(same, Tensor) else same


class _InverseTransform(Transform):
    """Here `_inv` is the original itself."""

    _settings = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return self._inv.codomain

    @constraints.dependent_property
    def codomain(self) -> constraints.Constraint:
        return self._inv.domain

    @property
    def bijective(self) -> bool:  # type: ignore[override]
        return self._inv.bijective

    @property
    def inv(self) -> Transform:
        return self._inv

    @property
    def sign(self) -> Any:
        return self._inv.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._inv.forward_shape(shape)

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inv})"
