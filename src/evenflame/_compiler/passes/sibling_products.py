"""Merge products of one input with several constant matrices, such as queries, keys and values, into one.

Each output's chain of terms is its own, so the bits stay. The input is read once, and threads meet once.
"""

from __future__ import annotations

from typing import Any

from evenflame._codegen.symbolic import all_known_equal
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._compiler.passes.decoders import is_decoder
from evenflame._ops.joining import Concat
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.views import Split


def _family(node: Node) -> tuple[Any, ...] | None:
    match node:
        case Node(MatMul(_, transposes_left, transposes_right), [left, right, bias]) if not left.is_constant:
            has_plain_bias = bias is None or (
                bias.is_constant and all_known_equal(bias.type.shape, node.results[0].type.shape[-1:])
            )
            if right.is_constant and right.type.ndim == 2 and has_plain_bias:
                return left, transposes_left, transposes_right, bias is None
    return None


def merge_sibling_products(graph: Graph) -> None:
    if is_decoder(graph):
        return
    families: dict[tuple[Any, ...], list[Node]] = {}
    for node in graph.nodes:
        if (key := _family(node)) is not None:
            families.setdefault(key, []).append(node)
    siblings = {node: family for family in families.values() if len(family) > 1 for node in family}
    # Folded nodes go first, since a later sibling's weight is now needed earlier.
    graph.nodes.sort(key=lambda node: not node.is_folded)
    parts: dict[Node, Value] = {}

    def own_part(node: Node) -> Value | None:
        if node in siblings and node not in parts:
            parts.update(zip(siblings[node], _merged(graph, siblings[node]), strict=True))
        return parts.get(node)

    graph.rewrite(own_part)


def _merged(graph: Graph, family: list[Node]) -> list[Any]:
    first = family[0]
    assert isinstance(first.primitive, MatMul)
    (right,) = graph.add(Concat(0 if first.primitive.transposes_right else 1), *(node.operands[1] for node in family))
    bias = None if first.operands[2] is None else graph.add(Concat(0), *(node.operands[2] for node in family))[0]
    (whole,) = graph.add(first.primitive, first.operands[0], right, bias)
    return graph.add(Split(whole.type.ndim - 1, tuple(node.results[0].type.shape[-1] for node in family)), whole)
