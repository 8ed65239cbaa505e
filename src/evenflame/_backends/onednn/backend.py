"""oneDNN as a back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evenflame._backends.interface import Backend, Node, Subgraph
from evenflame._backends.onednn.library import library
from evenflame._backends.onednn.operations import Call, channels_last
from evenflame._compiler.ir import graph as ir
from evenflame._compiler.ir.primitives import laid_out
from evenflame._core.tensor import Tensor


def _call_for(node: ir.Node) -> Call | None:
    return Call.of(node.primitive, [ir.type_of(x) for x in node.operands], channels_last(node.results[0].type))


class OneDnn(Backend):
    name = "onednn"
    channels_last = True

    def __init__(self) -> None:
        library()

    def supports(self, node: Node) -> bool:
        return _call_for(node._node) is not None

    def compile(self, subgraph: Subgraph, constants: Mapping[str, Tensor]) -> Callable[..., Sequence[Tensor]]:
        graph = subgraph._graph
        steps = [_step(node, constants) for node in graph.nodes]
        names, outputs = [x.name for x in graph.inputs], [x.name for x in graph.outputs]
        last_reader = {x: at for at, (_, operands, _) in enumerate(steps) for x in operands if isinstance(x, str)}

        def run(*given: Tensor) -> list[Tensor]:
            values = dict(zip(names, given, strict=True))
            for at, (call, operands, result) in enumerate(steps):
                values[result] = call([values[x] if isinstance(x, str) else x for x in operands])
                values = {name: x for name, x in values.items() if last_reader.get(name) != at or name in outputs}
            return [values[name] for name in outputs]

        return run


def _step(node: ir.Node, constants: Mapping[str, Tensor]) -> tuple[Call, list[Any], str]:
    """The call, its operands as names or as constants that are reordered already, and its result's name."""
    call = _call_for(node)
    assert call is not None
    operands = [
        call.operation.reordered(at, laid_out(constants[x.name], call.operands[at])) if x.is_constant else x.name
        for at, x in enumerate(node.values)
    ]
    return call, operands, node.results[0].name
