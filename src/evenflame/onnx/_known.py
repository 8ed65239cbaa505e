"""Tensors whose values are known while planning: shapes, axes, and whatever is computed from them."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

import evenflame as ef
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.overrides import disabled_torch_function
from evenflame._core.tensor import Tensor

as_eager_code = functools.partial(changed_modes, stack=EMPTY, grad=False, device=None)

MOST_KNOWN_ELEMENTS = 64
"""Constants up to this size are known whether or not anything asks."""


class Known(Tensor):
    """An operator's translation asks for an input's values by giving its parameter this type."""

    __slots__ = ()
    __torch_function__ = staticmethod(disabled_torch_function)

    array: np.ndarray
    numbers: list[Any]
    """The elements in one flat list."""
    key: Hashable
    """Equal for equal values."""

    @property
    def number(self) -> Any:
        if len(self.numbers) != 1:
            raise ValueError(f"expected one number, but got a tensor of shape {list(self.shape)}.")
        return self.numbers[0]


def frozen(x: Tensor) -> Tensor:
    """Mark a constant, so that a result which turns out to be a view of it is copied before it is handed out."""
    x._storage.read_only = True
    return x


def known(source: Any) -> Known:
    """A private copy of a tensor's or an array's values. Whoever captures a graph sees the read, and not the copy."""
    if isinstance(source, Known):
        return source
    array = np.array(source._array() if isinstance(source, Tensor) else source)
    with as_eager_code():
        result: Any = frozen(ef.tensor(array))
    result.__class__ = Known
    result.array, result.numbers = array, array.ravel().tolist()
    result.key = array.dtype, array.shape, array.tobytes()
    return result


def number_of(value: Any) -> Any:
    """The one number that `value` is known to hold, or None."""
    return value.numbers[0] if isinstance(value, Known) and len(value.numbers) == 1 else None
