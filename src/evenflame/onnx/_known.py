"""Tensors whose values are known while planning: shapes, axes, and whatever is computed from them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

import evenflame as ef
from evenflame._codegen.symbolic import is_symbolic
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.overrides import disabled_torch_function
from evenflame._core.tensor import Tensor
from evenflame._ops.construction import copied_from

as_eager_code = functools.partial(changed_modes, stack=EMPTY, grad=False, device=None)

MOST_KNOWN_ELEMENTS = 64
"""Constants up to this size are known whether or not anything asks."""


class Known(Tensor):
    """An operator's translation asks for an input's values by giving its parameter this type."""

    __slots__ = ()
    __torch_function__ = staticmethod(disabled_torch_function)

    numbers: list[Any]
    """The elements in one flat list. While a plan is made, some may be symbolic sizes."""
    is_symbolic: bool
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
        result: Any = frozen(copied_from(array))
    result.__class__ = Known
    result.numbers, result.is_symbolic = array.ravel().tolist(), False
    result.key = array.dtype, array.shape, array.tobytes()
    return result


def known_numbers(numbers: Sequence[Any], shape: Sequence[int], dtype: ef.dtype) -> Known:
    """With a symbol among the numbers, it is a value of the graph that is being captured."""
    if not any(map(is_symbolic, numbers)):
        return known(np.array(numbers, dtype._numpy).reshape(shape))
    result: Any = ef.tensor(list(numbers), dtype=dtype).reshape(shape).detach()
    result.__class__ = Known
    result.numbers, result.is_symbolic = list(numbers), True
    result.key = dtype, tuple(shape), *[x.key if is_symbolic(x) else repr(x) for x in numbers]
    return result


def number_of(value: Any) -> Any:
    """The one number that `value` is known to hold, or None."""
    return value.numbers[0] if isinstance(value, Known) and len(value.numbers) == 1 else None
