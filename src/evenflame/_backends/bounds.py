"""Bounded shapes: a back end compiles for the greatest batch and length, and runs smaller ones padded.

Only a dimension along which a node's results are independent is padded, so no real element can change.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from evenflame._compiler.ir.graph import Graph, Node, Value, infer, type_of
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.views import Expand, Reshape

Limits = Mapping[int, int]
"""The size that each of a value's dimensions is padded to, for those that are."""


class Bounds:
    """`limits` bounds dimensions of the graph's first input. Others are known for the same by following them."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        first = next((x.type.shape for x in graph.inputs if x.type.ndim), ())
        self._tracked = [(dim, first[dim], most) for dim, most in limits.items() if dim < len(first)]
        self.are_exceeded = not all(0 < size <= most for _, size, most in self._tracked)
        self._limits: dict[Value, Limits] = {x: self._guess(x) for x in graph.inputs}

    def limits(self, x: Any) -> Limits:
        return self._limits.get(x, {}) if isinstance(x, Value) else {}

    def padded_type(self, x: Any) -> Any:
        type: TensorType = type_of(x)
        limits = self.limits(x)
        return type.new(limits.get(dim, size) for dim, size in enumerate(type.shape)) if limits else type

    def padded_primitive(self, node: Node) -> Primitive:
        if isinstance(node.primitive, Reshape | Expand):
            return dataclasses.replace(node.primitive, shape=tuple(self.padded_type(node.results[0]).shape))
        return node.primitive

    def follow(self, node: Node) -> bool:
        """Give the node's results their limits, and return whether it can run padded."""
        if not any(map(self.limits, node.operands)) or self._follows_axes(node):
            return True
        self._limits.update({x: self._guess(x) for x in node.results})
        return False

    def _guess(self, x: Value) -> Limits:
        """By size. A wrong guess only costs time."""
        limits: dict[int, int] = {}
        for dim, size, most in self._tracked:
            alike = [at for at, own in enumerate(x.type.shape) if own == size and at not in limits]
            if dim in alike or (dim and alike):
                limits[dim if dim in alike else alike[-1]] = most
        return limits

    def _follows_axes(self, node: Node) -> bool:
        left = {(at, dim): most for at, x in enumerate(node.operands) for dim, most in self.limits(x).items()}
        results: list[dict[int, int]] = [{} for _ in node.results]
        for axis in node.primitive.independent_dims(*map(type_of, node.operands)):
            if found := {left.pop(place) for place in enumerate(axis.operands) if place in left}:
                for limits, dim in zip(results, axis.outputs, strict=True):
                    limits |= {} if dim is None else {dim: max(found)}
        self._limits.update(zip(node.results, results, strict=True))
        try:
            types = infer(self.padded_primitive(node), [self.padded_type(x) for x in node.operands])
        except RuntimeError:
            return False
        return not left and [x.shape for x in types] == [self.padded_type(x).shape for x in node.results]


def padded(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The last element is repeated, which unlike zero is sure to be a valid index or divisor."""
    for dim, (size, most) in enumerate(zip(x.shape, shape, strict=True)):
        if size != most:
            x = x.index_select(dim, ops.arange(most).clamp(max=size - 1))
    return x


def trimmed(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else x[tuple(map(slice, shape))]
