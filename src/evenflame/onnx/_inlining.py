"""Replace a call of an ONNX function by its body."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

MOST_NODES = 500_000
MOST_DEPTH = 48

FunctionKey = tuple[str, str, str]


def key_of(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def check_expansion(graph: GraphProto, functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Refuse functions that call themselves, or that multiply into too many nodes, without expanding any."""
    sizes: dict[FunctionKey, int] = {}

    def size_of(nodes: Iterable[NodeProto], callers: tuple[FunctionKey, ...]) -> int:
        total = 0
        for node in nodes:
            total += 1
            for subgraph in _subgraphs(node):
                total += size_of(subgraph.node, callers)
            if (key := key_of(node)) in callers:
                raise ValueError(f"the function {node.op_type!r} calls itself.")
            if key in functions and key not in sizes:
                if len(callers) == MOST_DEPTH:
                    raise ValueError(f"functions call one another more than {MOST_DEPTH} deep.")
                sizes[key] = size_of(functions[key].node, (*callers, key))
            total += sizes.get(key, 0)
        return total

    if (total := size_of(graph.node, ())) > MOST_NODES:
        raise ValueError(f"the model has {total} nodes with its functions expanded, over the limit of {MOST_NODES}.")


def inlined(
    call: NodeProto, function: FunctionProto, defaults: Iterable[AttributeProto], prefix: str
) -> Iterator[NodeProto]:
    """The body's nodes, with `prefix` before every name of their own."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ValueError(f"a call of the function {call.op_type!r} has more inputs or outputs than the function.")
    names = dict.fromkeys(("", *function.input), "") | dict(zip(function.input, call.input, strict=False))
    attributes = {attribute.name: attribute for attribute in (*defaults, *call.attribute)}
    for original in function.node:
        node = NodeProto()
        node.CopyFrom(original)
        _bind(node, names, attributes, prefix)
        yield node
    for inner, outer in zip(function.output, call.output, strict=False):
        if outer:
            yield NodeProto(op_type="Identity", input=[names.get(inner, prefix + inner)], output=[outer])


def _bind(node: NodeProto, names: Mapping[str, str], attributes: Mapping[str, AttributeProto], prefix: str) -> None:
    node.input[:] = [names.get(name, prefix + name) for name in node.input]
    node.output[:] = [names.get(name, prefix + name) for name in node.output]
    for graph in _subgraphs(node):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = names.get(value.name, prefix + value.name)
        for inner in graph.node:
            _bind(inner, names, attributes, prefix)
    for position, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in attributes:
            name = attribute.name
            attribute.CopyFrom(attributes[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[position]


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute[:] if attribute.HasField("g")]
