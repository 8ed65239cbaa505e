"""Memory as a plan sees it: regions that get their addresses later, and strided arrays inside them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenflame._codegen.records import record
from evenflame._codegen.scalars import Scalar
from evenflame._codegen.symbolic import known_equal

ALIGNMENT = 64


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= (size or 1) if type(size) is int else size  # A symbol is not asked whether it is 0.
    return tuple(reversed(strides))


def is_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = contiguous_strides(shape)
    if all(known_equal(x, y) or known_equal(size, 1) for size, x, y in zip(shape, strides, expected, strict=True)):
        return True
    return any(known_equal(size, 0) for size in shape)


class Region:
    """A block of memory, or one number, that launches refer to."""


@dataclass(frozen=True, eq=False)
class Argument(Region):
    """Given by the caller on each run."""

    position: int


@dataclass(frozen=True, eq=False)
class Temporary(Region):
    """Uninitialised, aligned, and alive from the first launch that names it to the last."""

    size: int


@dataclass(frozen=True, eq=False)
class Table(Region):
    """Read-only data worked out while planning, such as offsets."""

    data: np.ndarray


@record
class Number:
    """A Python number given on each run. A kernel receives it as a bool, int64 or float64 value."""

    region: Region
    element: Scalar


@record
class Buffer:
    """A strided array. A kernel receives the pointer to its first element."""

    region: Region
    element: Scalar
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    """In bytes, where strides count elements."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return is_contiguous(self.shape, self.strides)

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Buffer:
        """Another array in the same memory, starting `skip` elements on."""
        return Buffer(self.region, self.element, tuple(shape), tuple(strides), self.offset + skip * self.element.size)

    def reshape(self, *shape: int) -> Buffer:
        if not self.is_contiguous or math.prod(shape) != self.numel:
            raise ValueError(f"cannot reshape a buffer of shape {self.shape} and strides {self.strides} to {shape}")
        return self.strided(shape, contiguous_strides(shape))

    def permute(self, *order: int) -> Buffer:
        return self.strided([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    def narrow(self, dim: int, start: int, length: int) -> Buffer:
        shape = list(self.shape)
        shape[dim] = length
        return self.strided(shape, self.strides, start * self.strides[dim])

    def expand(self, shape: Sequence[int]) -> Buffer:
        kept = [0 if known_equal(size, 1) else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.strided(shape, [0] * (len(shape) - self.ndim) + kept)

    def halves(self, element: Scalar) -> Buffer:
        """Each element as two of half the size, along a new last dimension."""
        return Buffer(self.region, element, (*self.shape, 2), (*(2 * step for step in self.strides), 1), self.offset)

    def bits_as(self, element: Scalar) -> Buffer:
        """The same bytes as another type of the same size."""
        return replace(self, element=element)
