"""Check that a graph is well formed and well typed."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._compiler.ir.graph import Constant, Graph, Node, Value, infer, type_of
from evenflame._compiler.ir.primitives import stays_within
from evenflame._core.types import TensorType
from evenflame._ops.views import AsStrided


def verify(graph: Graph) -> None:
    defined: set[Value] = set(graph.inputs)
    for position, node in enumerate(graph.nodes):
        if problem := _problem(node, defined):
            raise RuntimeError(f"invalid graph: node {position} ({node.primitive.name}) {problem}")
        defined.update(node.results)
    for position, x in enumerate(graph.results):
        if x not in defined and not isinstance(x, Constant):
            raise RuntimeError(f"invalid graph: result {position} is not computed by any node.")
    for target, x in graph.updates.items():
        if target not in graph.inputs or not _agree([target.type], [x.type]):
            raise RuntimeError(f"invalid graph: {x.type} cannot replace {target.type}, or that is not an input.")


def _agree(these: Sequence[TensorType], those: Sequence[TensorType]) -> bool:
    return [(x.dtype, x.shape) for x in these] == [(x.dtype, x.shape) for x in those]


def _problem(node: Node, defined: set[Value]) -> str | None:
    for position, x in enumerate(node.operands):
        if isinstance(x, Value) and x not in defined and not isinstance(x, Constant):
            return f"reads operand {position} before it is computed."
        if isinstance(x, Value) and node.is_folded and not x.is_constant:
            return f"is folded, but operand {position} is not constant."
    types = [type_of(x) for x in node.operands]
    try:
        inferred = infer(node.primitive, types)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        return f"cannot take {types}: {error}"
    if isinstance(node.primitive, AsStrided) and not stays_within(node.primitive, types[0]):
        return f"reaches outside its operand, {types[0]}."
    declared = [x.type for x in node.results]
    return None if _agree(inferred, declared) else f"gives {list(inferred)}, but is declared to give {declared}."
