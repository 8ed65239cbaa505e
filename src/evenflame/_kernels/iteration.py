"""Strided iteration: walk several buffers together, coalescing dimensions wherever their strides allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, Variable, loop, split_index


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each buffer."""


def merged_dims(buffers: Sequence[Buffer], dims: Sequence[int]) -> list[Dim]:
    """`dims` of equally shaped buffers, outermost first, joined where every buffer allows. Order is kept."""
    merged: list[Dim] = []
    for dim in dims:
        size, strides = buffers[0].shape[dim], tuple(buffer.strides[dim] for buffer in buffers)
        if merged and merged[-1].strides == tuple(size * stride for stride in strides):
            merged[-1] = Dim(merged[-1].size * size, strides)
        elif size != 1:
            merged.append(Dim(size, strides))
    return merged


class Odometer(NamedTuple):
    """A kernel argument that turns a flat index into an offset in each buffer, for any number of dimensions."""

    rank: Any
    table: Any

    @staticmethod
    def over(plan: Plan, dims: Sequence[Dim]) -> Odometer:
        return Odometer(len(dims), plan.table([(dim.size, *dim.strides) for dim in reversed(dims)]))

    def offsets(self, index: Value, buffer_count: int) -> list[Value]:
        rest, totals = Variable(index), [Variable(0) for _ in range(buffer_count)]
        for dim in loop(self.rank):
            entry: Pointer = self.table + dim * (1 + buffer_count)
            rest.value, digit = split_index(rest.value, entry[0])
            for position, total in enumerate(totals):
                total.value += digit * entry[1 + position]
        return [total.value for total in totals]
