"""The order of a long sum, and how ranks can share one without changing it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.primitive import Primitive
from evenflame._kernels import lines, microkernel
from evenflame._ops.convolution.primitives import WeightGradient
from evenflame._ops.normalization.layers import LayerNormParameterGradients
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.reductions.totals import Sum

_MOST_IMBALANCE = 1.25
_COST_OF_ADDING_A_BLOCK = 1 / 8  # Beside that of sending one.


class Series(NamedTuple):
    """A dimension that a call sums over. Blocks are added in order to make groups, and groups join as a binary tree."""

    operands: tuple[int | None, ...]
    size: int
    terms_per_index: int
    block: int
    group: int
    splits_indices: bool = False
    """Whether the primitive has a field `terms`, with which it can start and stop within an index."""

    @property
    def terms(self) -> int:
        return self.size * self.terms_per_index

    def indices(self, terms: range) -> tuple[int, int]:
        return terms.start // self.terms_per_index, -(-terms.stop // self.terms_per_index)


def series_of(primitive: Primitive, operands: Sequence[Any]) -> Series | None:
    x = operands[0] if operands else None
    if x is None:
        return None
    products, sums = (microkernel.BLOCK, microkernel.GROUP), (lines.BLOCK, lines.BLOCK)
    match primitive:
        case MatMul(transposes_left=left, transposes_right=right) if operands[2] is None:
            dims = x.ndim - 1 - left, operands[1].ndim - 2 + right, None
            return Series(dims, x.shape[dims[0]], 1, *products)
        case WeightGradient():
            return Series((0, 0), x.shape[0], math.prod(operands[1].shape[2:]), *products, splits_indices=True)
        case Sum(dims=(dim,)) if x.dtype is dtypes.at_least_float32(x.dtype):
            return Series((dim,), x.shape[dim], 1, *sums)
        case LayerNormParameterGradients(shape=shape) if x.ndim > len(shape):
            return Series((0, 0, None, 0, 0), x.shape[0], math.prod(x.shape[1 : -len(shape)]), *sums)
    return None


class Share(NamedTuple):
    """One rank's terms, as runs whose own sums are nodes of the whole's order."""

    terms: range
    blocks: list[range]
    """To be added to the running total of a group that an earlier rank opened."""
    branches: list[range]
    """Whole subtrees, of which the first may be that group."""
    opened: range | None
    """The start of a group that a later rank goes on with."""

    def traffic(self, spread: float) -> float:
        """In results' worth of bytes, where handing out one branch costs `spread`."""
        return len(self.branches) * spread + bool(self.opened) + len(self.blocks) * _COST_OF_ADDING_A_BLOCK


def _share(series: Series, terms: range) -> Share:
    group, stop = series.group, terms.stop
    start = min(terms.start + -terms.start % group, stop)
    blocks = [range(at, min(at + series.block, stop)) for at in range(terms.start, start, series.block)]
    runs = [range(terms.start // group * group, start)] if blocks else []
    while start < stop:
        span = group
        while start % (2 * span) == 0 and start + span < stop and min(start + 2 * span, series.terms) <= stop:
            span *= 2
        runs.append(range(start, start := min(start + span, stop)))
    opened = runs.pop() if runs and stop % group and stop < series.terms else None
    return Share(terms, blocks, runs, opened)


class Division(NamedTuple):
    series: Series
    shares: list[Share]


def divisions(series: Series, held: Sequence[tuple[int, int]]) -> Iterator[Division]:
    """The fair ways to share a series whose bounds are the nearest usable ones to those of the indices `held`."""
    each = series.terms_per_index
    for step in dict.fromkeys([series.block, series.group]) if series.terms else ():
        if step % each and not series.splits_indices:
            continue
        starts = [min((start * each + step // 2) // step * step, series.terms) for start, _ in held]
        shares = [_share(series, range(*ends)) for ends in itertools.pairwise([*starts, series.terms])]
        if max(len(x.terms) for x in shares) <= _MOST_IMBALANCE * each * max(stop - start for start, stop in held):
            yield Division(series, shares)
