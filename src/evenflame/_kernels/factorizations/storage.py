"""Where a factorization keeps its matrices while it works on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import F64, Buffer, Plan, Value, round_up
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations.rows import LANES
from evenflame._kernels.matrices import Matrix

CONFLICTING_STRIDE = 64
"""Rows that are a multiple of this apart compete for a few sets of the cache."""


class Stack(NamedTuple):
    """A kernel argument: evenly spaced matrices with dense rows."""

    data: Any
    step: Any
    stride: Any

    @staticmethod
    def of(matrices: Buffer) -> Stack:
        return Stack(matrices, matrices.strides[-3] if matrices.ndim > 2 else 0, matrices.strides[-2])

    def member(self, index: Value) -> Matrix:
        return Matrix(self.data + index * self.step, self.stride, 1)


def batch_count(matrices: Buffer) -> int:
    return math.prod(matrices.shape[:-2])


def padded(plan: Plan, shape: Sequence[int], *, row_multiple: int = 1) -> Buffer:
    """Uninitialised matrices whose rows are an odd number of whole vectors apart."""
    *batch, rows, columns = shape
    whole = plan.temporary(F64, (*batch, round_up(rows, row_multiple), round_up(columns, LANES) | LANES))
    return whole.strided(shape, whole.strides)


def zero_padded(plan: Plan, source: Buffer, row_multiple: int) -> Buffer:
    """A copy in which loops need no masks, since zeros follow the last row and the last column."""
    own = padded(plan, source.shape, row_multiple=row_multiple)
    whole = (*own.shape[:-2], round_up(own.shape[-2], row_multiple), own.strides[-2])
    copy(plan, 0.0, own.strided(whole, own.strides))
    copy(plan, source, own)
    return own


def workplace(plan: Plan, out: Buffer) -> Buffer:
    """Where to compute a contiguous `out`: in itself, unless that would be slow. The caller copies it to `out`."""
    return out.reshape(*out.shape) if out.shape[-1] % CONFLICTING_STRIDE else padded(plan, out.shape)
