"""Fuse an elementwise node with the concatenation of two halves that it reads, by computing both halves at once.

    x * cos + cat(-x2, x1) * sin   ->   cat(x1 * cos1 + -x2 * sin1, x2 * cos2 + x1 * sin2)

That is a rotary embedding in one launch. The new concatenation costs nothing, as its parts are written in place.
"""

from __future__ import annotations

from evenflame._codegen.symbolic import known_equal
from evenflame._compiler.ir.graph import Graph, Node, Operand, Result, Value
from evenflame._compiler.ir.primitives import same_shape
from evenflame._compiler.passes.elementwise_fusion import formula_of, fused
from evenflame._ops.joining import Concat
from evenflame._ops.views import Slice

_SHORTEST_HALF = 8  # Shorter runs would waste most of each vector.
_MOST_OPERANDS = 5  # Each is read as two streams.


def fuse_concatenations(graph: Graph) -> None:
    users = graph.users()
    slices: dict[tuple[Slice, Value], Value] = {}

    def only_feeds(x: Value, node: Node) -> bool:
        return isinstance(x, Result) and not x.is_constant and all(user is node for user in users.get(x, [None]))

    def half(x: Operand, rank: int, dim: int, start: int, length: int) -> Operand:
        if (
            not isinstance(x, Value)
            or (own_dim := dim - rank + x.type.ndim) < 0
            or known_equal(x.type.shape[own_dim], 1)
        ):
            return x
        if (key := (Slice(own_dim, start, length), x)) not in slices:
            (slices[key],) = graph.add(*key)
            graph.nodes[-1].is_folded = x.is_constant
        return slices[key]

    def in_halves(node: Node) -> Value | None:
        if type(node.primitive) is Slice and type(node.primitive.start) is type(node.primitive.length) is int:
            slices[node.primitive, node.values[0]] = node.results[0]
        if len(node.results) > 1 or len(node.values) > _MOST_OPERANDS or formula_of(node) is None:
            return None
        (result,) = node.results
        joined = next((x for x in node.values if only_feeds(x, node) and _is_two_halves(x, result)), None)
        if not isinstance(joined, Result) or not isinstance(concat := joined.node.primitive, Concat):
            return None
        members: list[Node] = []
        halves: list[Result] = []
        for at, part in enumerate(joined.node.values):
            if isinstance(part, Result) and only_feeds(part, joined.node) and _can_inline(part.node):
                members.append(Node(part.node.primitive, part.node.operands, [part.type]))
                part = members[-1].results[0]
            length = part.type.shape[concat.dim]
            place = result.type.ndim, concat.dim, at * length, length
            operands = [part if x is joined else half(x, *place) for x in node.operands]
            members.append(Node(node.primitive, operands, [result.type.new(part.type.shape)]))
            halves.append(members[-1].results[0])
        graph.nodes.append(fused(members, halves))
        return graph.add(concat, *halves)[0]

    graph.rewrite(in_halves)


def _is_two_halves(x: Value, result: Value) -> bool:
    match x:
        case Result(Node(Concat(dim), [first, second])) if dim == x.type.ndim - 1 and same_shape(x.type, result.type):
            are_alike = same_shape(first.type, second.type) and first.type.dtype is second.type.dtype is x.type.dtype
            return are_alike and type(length := first.type.shape[dim]) is int and length >= _SHORTEST_HALF
    return False


def _can_inline(node: Node) -> bool:
    return len(node.results) == len(node.values) == 1 and formula_of(node) is not None
