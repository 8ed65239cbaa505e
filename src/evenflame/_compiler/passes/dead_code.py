"""Remove the nodes that no result depends on."""

from __future__ import annotations

from evenflame._compiler.ir.graph import Graph


def remove_dead_code(graph: Graph, keep_effects: bool = True) -> None:
    needed, kept = set(graph.results), []
    for node in reversed(graph.nodes):
        if (keep_effects and node.primitive.has_effect) or not needed.isdisjoint(node.results):
            kept.append(node)
            needed.update(node.values)
    graph.nodes = kept[::-1]
