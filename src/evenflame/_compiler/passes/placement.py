"""Choose where values are written, so that they need not be copied there afterwards.

Working back from the results, each value that has a home offers it to the operands that could live in it: the
parts of a concatenation, the source of a view or a copy, or the operand that an in-place kernel overwrites.

A graph that fails on a bad index is run again one call at a time, to leave what eager mode leaves. So an input is
overwritten only when no check can fail any more, or by a write that it does no harm to repeat.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from evenflame._codegen.buffers import Buffer, Temporary
from evenflame._codegen.symbolic import is_symbolic, known_equal
from evenflame._compiler.ir.cache_write import CacheWrite
from evenflame._compiler.ir.fused import is_flexible, main_of
from evenflame._compiler.ir.graph import Graph, Input, Node, Result, Value
from evenflame._compiler.ir.primitives import Relayout, Update, is_same_place, same_layout, same_shape
from evenflame._core.primitive import View
from evenflame._core.types import TensorType
from evenflame._ops.conversion import Convert
from evenflame._ops.gathering import Scatter
from evenflame._ops.joining import Concat
from evenflame._ops.pointwise import type_of
from evenflame._ops.views import Permute, Reshape, strides_as


class _Home(NamedTuple):
    """Free for a value that is made after step `since` and not read after step `until`."""

    buffer: Buffer
    since: float = -1
    until: float = math.inf
    tenant: Input | None = None
    """The input that lives there until `since`."""


def is_copy(node: Node) -> bool:
    """Whether only the layout changes, so that nothing need happen if that is already right."""
    primitive = node.primitive
    return isinstance(primitive, Relayout) or (
        isinstance(primitive, Convert) and primitive.dtype is node.values[0].type.dtype
    )


def fresh_buffer(type: TensorType) -> Buffer:
    return type.buffer(Temporary(type.extent))


def place_values(graph: Graph, outputs: Sequence[Buffer], inputs: dict[Value, Buffer]) -> dict[Value, Buffer]:
    """The buffers that values must be written to. The others may go anywhere."""
    placement = _Placement(graph)
    for target, x in graph.updates.items():
        since = max(placement.last_read(target), placement.first_safe_write(target))
        placement.offer(x, _Home(inputs[target], since, tenant=target))
    for x, buffer in zip(graph.outputs, outputs, strict=True):
        placement.offer(x, _Home(buffer))
    for node in reversed(placement.nodes):
        placement.share_home(node)
    return {x: home.buffer for x, home in placement.homes.items()}


class _Placement:
    def __init__(self, graph: Graph) -> None:
        self.nodes = [node for node in graph.nodes if not node.is_folded]
        self.step = {node: at for at, node in enumerate(self.nodes)}
        self.homes: dict[Value, _Home] = {}
        self.origin: dict[Value, Value] = {}
        """For a value that may share another's memory, the one that owns it."""
        self.reads: dict[Value, list[float]] = {}
        for at, node in enumerate(self.nodes):
            for x in node.values:
                self.reads.setdefault(self.owner(x), []).append(at)
            if isinstance(node.primitive, View) or is_copy(node):
                self.origin.update(dict.fromkeys(node.results, self.owner(node.values[0])))
        for x in graph.results:
            self.reads.setdefault(self.owner(x), []).append(math.inf)
        self.updates = graph.updates
        self.checks = _steps_that_can_fail(self.nodes) if graph.updates else []

    def after_checks(self, before: float = math.inf) -> float:
        """A moment after every check that precedes step `before`."""
        return max((at + 0.5 for at in self.checks if at < before), default=-1)

    def first_safe_write(self, target: Input) -> float:
        """A key-value cache is filled by one overwrite, which nothing reads ahead of. It waits for no later check."""
        match self.updates[target]:
            case Result(Node(Scatter(combine="replace") | CacheWrite() | Update(), [whole, *_]) as node):
                if whole is target and self.reads[target] == [self.step[node]]:
                    return self.after_checks(self.step[node])
        return self.after_checks()

    def owner(self, x: Value) -> Value:
        return self.origin.get(x, x)

    def last_read(self, x: Value, before: float = math.nan) -> float:
        return next((at for at in reversed(self.reads.get(self.owner(x), [])) if not at >= before), -1)

    def offer(self, x: Value, home: _Home) -> bool:
        if not isinstance(x, Result) or x.is_constant or x in self.homes or self.last_read(x) > home.until:
            return False
        if self._accepts(x, home):
            self.homes[x] = home
        return x in self.homes

    def _accepts(self, x: Result, home: _Home) -> bool:
        node, buffer = x.node, home.buffer
        if isinstance(node.primitive, Relayout | Update) and not same_layout(x.type, buffer):
            return False
        if x in self.origin:
            inner = _inverted(node, buffer)
            # In another arrangement, a kernel would overwrite the tenant's elements before it had read them.
            tenant = home.tenant if inner is not None and _is_same_array(inner, buffer) else None
            return inner is not None and self.offer(node.values[0], home._replace(buffer=inner, tenant=tenant))
        if self.step[node] < home.since or (self.step[node] == home.since and not self._may_evict(node, home)):
            return False
        if same_layout(x.type, buffer):
            return True
        return is_flexible(node.primitive, len(node.operands)) and _innermost(x.type) == _innermost(buffer)

    def _may_evict(self, node: Node, home: _Home) -> bool:
        return home.tenant is not None and self._can_overwrite(node, home.tenant)

    def _can_overwrite(self, node: Node, x: Value) -> bool:
        """Whether the node may write over `x` while it reads it."""
        if isinstance(node.primitive, Update):
            return x is node.operands[0]
        allowed = node.primitive.overwritable(len(node.operands)) or ()
        operands = enumerate(node.operands)
        sharing = [(at, y) for at, y in operands if isinstance(y, Value) and self.owner(y) is self.owner(x)]
        return all(y is x and at in allowed for at, y in sharing)

    def share_home(self, node: Node) -> None:
        primitive, result = node.primitive, node.results[0]
        if is_copy(node):
            if result not in self.homes and not same_layout(result.type, node.values[0].type):
                self.offer(result, _Home(fresh_buffer(result.type)))
        elif isinstance(primitive, Concat):
            home, start = self._home_of(result), 0
            for part in node.values:
                size = part.type.shape[primitive.dim]
                self.offer(part, _Home(home.buffer.narrow(primitive.dim, start, size), home.since, home.until))
                start += size
        elif isinstance(primitive, Update):
            self._update_in_place(node, primitive)
        elif primitive.overwritable(len(node.operands)):
            for result in node.results:
                self._overwrite_an_operand(node, result)

    def _home_of(self, x: Value) -> _Home:
        return self.homes.get(x) or self.homes.setdefault(x, _Home(fresh_buffer(x.type)))

    def _update_in_place(self, node: Node, update: Update) -> None:
        (whole, part), home, at = node.values, self._home_of(node.results[0]), self.step[node]
        is_tenant = whole is home.tenant and home.since == at
        if is_tenant or self.offer(whole, home._replace(until=at)):
            made = self.step[whole.node] if isinstance(whole, Result) else -1
            since = max(made, self.last_read(whole, before=at), self.after_checks(at))
            self.offer(part, _Home(update.window(home.buffer), since, at))

    def _overwrite_an_operand(self, node: Node, result: Result) -> None:
        home = self._home_of(result)
        for x in node.values:
            is_alike = x.type.dtype is result.type.dtype and same_shape(x.type, result.type)
            if not is_alike or not same_layout(x.type, home.buffer) or not self._can_overwrite(node, x):
                continue
            if self.offer(x, home._replace(until=self.step[node])):
                return


def _steps_that_can_fail(nodes: Sequence[Node]) -> list[int]:
    """A scatter does not count if an earlier one has checked the same index against the same shape."""
    first: dict[object, int] = {}
    for at, node in enumerate(nodes):
        if isinstance(node.primitive, Scatter | CacheWrite):
            scatter = node.primitive.scatter if isinstance(node.primitive, CacheWrite) else node.primitive
            first.setdefault((scatter, node.values[0].type.shape, node.values[1]), at)
        elif main_of(node.primitive).can_fail:
            first[node] = at
    return list(first.values())


def _innermost(x: TensorType | Buffer) -> int | None:
    is_dense = [known_equal(stride, 1) for stride in x.strides]
    return next((dim for dim, size in enumerate(x.shape) if is_dense[dim] and (is_symbolic(size) or size > 1)), None)


def _is_same_array(x: Buffer, y: Buffer) -> bool:
    return same_shape(x, y) and is_same_place(x, y)


def _inverted(node: Node, result: Buffer) -> Buffer | None:
    """Where the operand of a view or copy must lie for its result to be `result`."""
    match node.primitive:
        case Permute(order):
            return result.permute(*map(order.index, range(len(order))))
        case Reshape():
            shape = tuple(node.values[0].type.shape)
            strides = strides_as(type_of(result), shape)
            return None if strides is None else result.strided(shape, strides)
    return result if is_copy(node) else None
