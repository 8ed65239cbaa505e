"""Give each recurrent layer that no kernel suits a small graph for its steps, which is planned once.

Left in its stage, such a layer would be unrolled, and need a new plan with hundreds of nodes for every length.
"""

from __future__ import annotations

from dataclasses import replace

from evenflame.onnx._graph import Graph, Node, ValueInfo
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._operators.recurrent import suits_kernel

_QUANTIZED_LSTM = "com.microsoft.DynamicQuantizeLSTM"
_CELLS = {"RNN": "RNN", "GRU": "GRU", "LSTM": "LSTM", _QUANTIZED_LSTM: "LSTM"}
_STEPS = TRANSLATIONS["evenflame.RecurrentSteps"]


def with_step_graphs(node: Node) -> Node:
    """Any other node is returned as it is."""
    if node.op not in _CELLS or node.translation is None:
        return node
    cell, options = _CELLS[node.op], node.attributes
    given = dict(zip(node.translation.inputs, node.inputs, strict=False))
    variant = options.get("linear_before_reset" if cell == "GRU" else "input_forget", 0)
    if node.op != _QUANTIZED_LSTM and suits_kernel(cell, variant, bool(given.get("peepholes")), options):
        return node

    prefix = f"{next(filter(None, node.outputs))}#"
    gates, lengths, h, c, *results = (prefix + name for name in ("gates", "lengths", "h", "c", "y", "last h", "last c"))
    results = results if cell == "LSTM" else results[:2]
    inputs = (
        gates,
        lengths if given.get("lengths") else "",
        h,
        c if cell == "LSTM" else "",
        *(given.get(name, "") for name in ("r", "b", "peepholes", "r_scale", "r_zero")),
    )
    attributes = {name: value for name, value in options.items() if name in _STEPS.attributes}
    attributes |= {"op": cell, "variant": variant}

    def graph(way: int) -> Graph:
        steps = Node("evenflame.RecurrentSteps", inputs, tuple(results), attributes | {"way": way}, _STEPS, node.name)
        return Graph(_untyped([gates, lengths, h, c]), _untyped(results), [steps])

    graphs = {"first_steps": graph(0)}
    if options.get("direction") == "bidirectional":
        graphs["second_steps"] = graph(1)
    return replace(node, attributes=options | graphs, translation=replace(node.translation, eager=True))


def _untyped(names: list[str]) -> list[ValueInfo]:
    return [ValueInfo(name, None, None) for name in names]
