"""Reading and checking the shapes and dimensions that operators are given."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.symbolic import as_index, known_equal, typical

Dims = int | Sequence[int] | None


def wrap_dim(name: str, dim: int, ndim: int) -> int:
    """Count a negative dimension from the end. A 0-d tensor accepts 0 and -1."""
    position, count = operator.index(dim), ndim or 1
    if not -count <= position < count:
        raise IndexError(f"{name}: dimension {dim} is out of range. Expected one from {-count} to {count - 1}.")
    return position % count


def wrap_dims(name: str, dims: Dims, ndim: int) -> tuple[int, ...]:
    """Wrap one dimension or several, keeping their order. None means all."""
    if dims is None:
        return tuple(range(ndim))
    wrapped = tuple(wrap_dim(name, dim, ndim) for dim in (dims if isinstance(dims, Sequence) else [dims]))
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{name}: a dimension appears more than once in {list(wrapped)}.")
    return wrapped if ndim else ()


def as_sizes(given: Sequence[Any], named: Sequence[int] | None = None) -> tuple[int, ...]:
    """Read `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))` alike."""
    if named is not None:
        given = named
    elif len(given) == 1 and isinstance(given[0], (tuple, list, range)):
        given = given[0]
    return tuple(map(as_index, given))


def per_dim(name: str, argument: str, given: int | Sequence[int], count: int) -> tuple[int, ...]:
    """Read an argument such as `stride`: one number for all `count` dimensions, or one for each."""
    values = as_sizes([given])
    if len(values) not in (1, count):
        raise RuntimeError(f"{name}: {argument} must be one number or {count}, but got {list(values)}.")
    return values * (count // len(values))


def broadcast_shape(name: str, *shapes: Sequence[int]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            # Symbols are asked whether they are 1 only if nothing else would let the shapes broadcast.
            if known_equal(result[dim], 1):
                result[dim] = size
            elif known_equal(size, 1) or size == result[dim] or (typical(size) == 1 and size == 1):
                continue
            elif typical(result[dim]) == 1 and result[dim] == 1:
                result[dim] = size
            else:
                raise RuntimeError(
                    f"{name}: shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast. "
                    f"Sizes {result[dim]} and {size} meet at dimension {dim}, and must match or be 1."
                )
    return tuple(result)
