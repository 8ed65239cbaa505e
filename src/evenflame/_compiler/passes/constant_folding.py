"""Mark the nodes whose operands are all constant, so that they run once and not on every call."""

from __future__ import annotations

from evenflame._compiler.ir.control import Control
from evenflame._compiler.ir.graph import Graph, Node
from evenflame._compiler.ir.primitives import Opaque
from evenflame._compiler.ir.sizes import symbols_of
from evenflame._core.primitive import View

_MOST_BYTES_GROWN = 1 << 20


def fold_constants(graph: Graph) -> None:
    for node in graph.nodes:
        if not node.is_folded and all(x.is_constant for x in node.values) and not symbols_of(node):
            node.is_folded = _is_worth_keeping(node)


def _is_worth_keeping(node: Node) -> bool:
    """A result much larger than its operands, such as a filled buffer, is as quick to make as to read."""
    if isinstance(node.primitive, View | Opaque | Control):
        return isinstance(node.primitive, View)
    made, read = sum(x.type.extent for x in node.results), sum(x.type.extent for x in node.values)
    return made <= 2 * read + _MOST_BYTES_GROWN
