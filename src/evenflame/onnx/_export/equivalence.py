"""Tell that two graphs compute the same, without running either."""

from __future__ import annotations

from collections.abc import Hashable

from evenflame._compiler.ir.graph import Constant, Graph, Operand, Value
from evenflame._compiler.passes.placement import is_copy
from evenflame._compiler.tracing.capture import window_key
from evenflame._ops.views import AsStrided

_MOST_ELEMENTS_COMPARED = 1 << 16


def differ_only_in_copies(first: Graph, second: Graph) -> bool:
    """Whether they make the same calls on the same values, however those lie in memory. A no proves nothing."""
    numbers: dict[Hashable, int] = {}
    return _numbered_outputs(first, numbers) == _numbered_outputs(second, numbers)


def _numbered_outputs(graph: Graph, numbers: dict[Hashable, int]) -> list[Hashable]:
    """Value numbering: what is made in the same way gets the same number, in every graph that shares `numbers`."""
    known: dict[Value, Hashable] = {x: ("input", at) for at, x in enumerate(graph.inputs)}

    def number_of(x: Operand) -> Hashable:
        if isinstance(x, Constant) and x not in known:
            known[x] = numbers.setdefault(_contents(x), len(numbers))
        return known[x] if isinstance(x, Value) else repr(x)

    for node in graph.nodes:
        if is_copy(node):
            known[node.results[0]] = number_of(node.operands[0])
            continue
        # Only this view shows how its operand is laid out.
        layout = node.values[0].type.strides if isinstance(node.primitive, AsStrided) else None
        call = node.primitive, repr(node.primitive), layout, *map(number_of, node.operands)  # repr tells 0.0 from -0.0.
        number = numbers.setdefault(call, len(numbers))
        known |= {x: (number, x.index) for x in node.results}
    return list(map(number_of, graph.outputs))


def _contents(x: Constant) -> Hashable:
    """Weights are shared between traces. Small constants are made anew in each."""
    if x.type.numel > _MOST_ELEMENTS_COMPARED:
        return window_key(x.data)
    return x.type.dtype, x.type.shape, x.data._array().tobytes()
