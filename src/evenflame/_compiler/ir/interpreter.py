"""Run a graph one primitive at a time, as eager code would: autograd and other traces see each call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from evenflame._compiler.ir.graph import Constant, Graph, Node, Value
from evenflame._core.primitive import View
from evenflame._core.tensor import Tensor


def evaluate(nodes: Sequence[Node], known: dict[Value, Any], wanted: Iterable[Value]) -> list[Any]:
    """The wanted values. `known` gives the inputs, may override constants, and is used up."""

    def given(x: Any) -> Any:
        if not isinstance(x, Value):
            return x
        return x.data if isinstance(x, Constant) and x not in known else known[x]

    wanted = list(wanted)
    last_reader = {x: node for node in nodes for x in node.values} | dict.fromkeys(wanted)
    for node in nodes:
        results = _call(node, [given(x) for x in node.operands])
        known.update(zip(node.results, results if isinstance(results, tuple) else (results,), strict=True))
        for x in node.values:
            if last_reader[x] is node:
                known.pop(x, None)
    return [given(x) for x in wanted]


def _call(node: Node, operands: list[Any]) -> Any:
    if isinstance(node.primitive, View):
        try:
            node.primitive.infer(operands[0]._type)
        except RuntimeError:
            return node.primitive(operands[0].contiguous())
    return node.primitive(*operands)


def interpret(graph: Graph, inputs: Sequence[Any], constants: dict[Value, Tensor] | None = None) -> list[Tensor]:
    """Return the outputs, after overwriting the inputs that the graph updates."""
    given: dict[Value, Any] = dict(zip(graph.inputs, graph.with_draws(inputs), strict=True))
    results = evaluate(graph.nodes, given | (constants or {}), graph.results)
    if graph.updates:
        # A result may be a view of an input that is about to change.
        changing = {id(given[x]._storage) for x in graph.updates}
        results = [x.clone() if id(x._storage) in changing else x for x in results]
    for target, new in zip(graph.updates, results[len(graph.outputs) :], strict=True):
        given[target].copy_(new)
    return results[: len(graph.outputs)]
