"""Remove views and copies that change nothing, and join those that follow each other. No arithmetic is touched."""

from __future__ import annotations

from evenflame._compiler.ir.graph import Graph, Node, Result, Value
from evenflame._compiler.ir.primitives import same_shape
from evenflame._core.devices import preserve_format
from evenflame._ops.conversion import Convert
from evenflame._ops.views import Detach, Expand, Permute, Reshape, Slice


def simplify(graph: Graph) -> None:
    def simpler(node: Node) -> Value | None:
        match node:
            case Node(Detach(), [x]):
                return x
            case Node(Convert(dtype, format), [x]) if dtype is x.type.dtype and format is preserve_format:
                return x
            case Node(Reshape() | Expand() | Slice(), [x]) if same_shape(x.type, node.results[0].type):
                return x
            case Node(Permute(order), [x]) if order == tuple(range(len(order))):
                return x
            case Node(Permute(outer), [Result(Node(Permute(inner), [x]))]):
                return simplified(Node(Permute(tuple(inner[dim] for dim in outer)), [x]))
            case Node(Reshape(), [Result(Node(Reshape(), [x]))]):
                return simplified(Node(node.primitive, [x]))
        return None

    def simplified(node: Node) -> Value:
        if (value := simpler(node)) is not None:
            return value
        graph.nodes.append(node)
        return node.results[0]

    graph.rewrite(simpler)
