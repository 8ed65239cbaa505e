"""Compute once what several nodes compute alike."""

from __future__ import annotations

from typing import Any

from evenflame._compiler.ir.graph import Graph, Node, Result, Value
from evenflame._compiler.ir.sizes import identity_of


def share_common_subexpressions(graph: Graph) -> None:
    seen: dict[tuple[Any, ...], Node] = {}

    def earlier_results(node: Node) -> list[Result] | None:
        key = node.primitive, *(x if isinstance(x, Value) else identity_of(x) for x in node.operands)
        first = seen.setdefault(key, node)
        return None if first is node else first.results

    graph.rewrite(earlier_results)
