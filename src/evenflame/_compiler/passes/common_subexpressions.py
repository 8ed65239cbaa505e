"""Compute once what several nodes compute alike."""

from __future__ import annotations

from typing import Any

from evenflame._compiler.ir.graph import Graph, Node, Result, Value


def share_common_subexpressions(graph: Graph) -> None:
    seen: dict[tuple[Any, ...], Node] = {}

    def earlier_results(node: Node) -> list[Result] | None:
        # Numbers go by their text, since 1 == 1.0 == True and 0.0 == -0.0.
        key = node.primitive, *(x if isinstance(x, Value) else repr(x) for x in node.operands)
        first = seen.setdefault(key, node)
        return None if first is node else first.results

    graph.rewrite(earlier_results)
