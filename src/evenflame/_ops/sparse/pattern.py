"""Where a sparse tensor's entries are, and all that follows from that alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from evenflame._core import devices, dtypes
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

_Fact = TypeVar("_Fact")

COO, CSR, CSC = devices.sparse_coo, devices.sparse_csr, devices.sparse_csc


def _kept(derive: Callable[[Pattern], _Fact]) -> Callable[[Pattern], _Fact]:
    """Work a fact out once, until the indices are overwritten. A graph's adjacency is used for a whole training."""

    @functools.wraps(derive)
    def recall(pattern: Pattern) -> _Fact:
        versions = [array._counter.version for array in pattern.arrays]
        known = pattern._facts.get(derive)
        if known is None or known[0] != versions:
            for array in pattern.arrays:
                array._expose()
            with changed_modes(stack=EMPTY):
                known = pattern._facts[derive] = versions, derive(pattern)
        fact: _Fact = known[1]
        return fact

    return recall


def _indices(array: np.ndarray) -> Tensor:
    return ops.tensor(array, dtype=dtypes.int64, device="cpu")


class Merging(NamedTuple):
    """How to put entries in order and merge those at one place."""

    pattern: Pattern

    destinations: Tensor
    """For each old entry, the new one that it is added to."""
    firsts: Tensor
    """For each new entry, the first old one."""


class Pattern:
    """`arrays` is `(indices,)` for COO, and `(compressed indices, plain indices)` otherwise.

    `shape` has only the sparse dimensions. Entries may be in any order, and several at one place count as their sum.
    """

    def __init__(self, layout: devices.layout, shape: Sequence[int], arrays: Sequence[Tensor]) -> None:
        self.layout, self.shape, self.arrays = layout, tuple(shape), tuple(arrays)
        self.count: int = arrays[-1].shape[-1]
        self._facts: dict[Any, tuple[list[int], Any]] = {}

    @staticmethod
    def of_keys(layout: devices.layout, shape: Sequence[int], keys: np.ndarray) -> Pattern:
        """From the `keys` of the pattern to be. For a compressed layout they must be sorted."""
        if layout is COO:
            indices = np.stack(np.unravel_index(keys, shape)) if len(shape) else np.empty((0, len(keys)), np.int64)
            return Pattern(COO, shape, [_indices(indices)])
        lines, length = shape if layout is CSR else shape[::-1]
        offsets = np.searchsorted(keys, np.arange(lines + 1) * length)
        return Pattern(layout, shape, [_indices(offsets), _indices(keys % max(length, 1))])

    @_kept
    def check(self) -> None:
        """Raise unless every index is in bounds."""
        if self.layout is COO:
            lines, sizes = self.arrays[0]._array(), self.shape
        else:
            offsets, plain = (array._array() for array in self.arrays)
            count, length = self.shape if self.layout is CSR else self.shape[::-1]
            if len(offsets) != count + 1 or offsets[0] or offsets[-1] != self.count or (np.diff(offsets) < 0).any():
                raise RuntimeError(
                    f"the compressed indices of a sparse tensor of shape {list(self.shape)} must be {count + 1} "
                    f"numbers that rise from 0 to the number of values, {self.count}."
                )
            lines, sizes = plain[None], (length,)
        for line, size in zip(lines, sizes, strict=True):
            if self.count and not 0 <= line.min() <= line.max() < size:
                bad = line.min() if line.min() < 0 else line.max()
                raise RuntimeError(f"index {bad} is out of bounds for a sparse tensor of shape {list(self.shape)}.")

    def coordinates(self) -> Tensor:
        """A row for each sparse dimension, and a column for each entry."""
        self.check()
        return self.arrays[0] if self.layout is COO else self._decompressed()

    @_kept
    def _decompressed(self) -> Tensor:
        offsets, plain = (array._array() for array in self.arrays)
        lines = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        return _indices(np.stack([lines, plain] if self.layout is CSR else [plain, lines]))

    def keys(self, layout: devices.layout = COO) -> np.ndarray:
        """Each entry's position in a dense array that is in the order of `layout`."""
        lines, shape = self.coordinates()._array(), self.shape
        if layout is CSC:
            lines, shape = lines[::-1], shape[::-1]
        keys = np.zeros(self.count, np.int64)
        for dim, line in enumerate(lines):
            keys += line * math.prod(shape[dim + 1 :])
        return keys

    @_kept
    def positions(self) -> Tensor:
        """The `keys`, in row-major order."""
        return _indices(self.keys())

    @_kept
    def is_canonical(self) -> bool:
        """Whether the entries are in the layout's order, each at a place of its own."""
        keys = self.keys(self.layout)
        return bool((keys[1:] > keys[:-1]).all())

    def merging(self, layout: devices.layout) -> Merging:
        return {COO: self._into_coo, CSR: self._into_csr, CSC: self._into_csc}[layout]()

    def _merged(self, layout: devices.layout) -> Merging:
        keys, firsts, destinations = np.unique(self.keys(layout), return_index=True, return_inverse=True)
        return Merging(Pattern.of_keys(layout, self.shape, keys), _indices(destinations), _indices(firsts))

    @_kept
    def _into_coo(self) -> Merging:
        return self._merged(COO)

    @_kept
    def _into_csr(self) -> Merging:
        return self._merged(CSR)

    @_kept
    def _into_csc(self) -> Merging:
        return self._merged(CSC)

    @_kept
    def transposed(self) -> Pattern:
        """Of a matrix. Its entries keep their order."""
        if self.layout is COO:
            return Pattern(COO, self.shape[::-1], [self.arrays[0].flip(0)])
        return Pattern(CSC if self.layout is CSR else CSR, self.shape[::-1], self.arrays)

    def find(self, others: Pattern) -> Tensor:
        """For each of the others' entries, which one here is at its place, or `count`. This one has no duplicates."""
        own, wanted = self.keys(), others.keys()
        order = np.append(np.argsort(own, kind="stable"), self.count)
        at = order[np.searchsorted(own[order[:-1]], wanted)]
        return _indices(np.where(np.append(own, -1)[at] == wanted, at, self.count))
