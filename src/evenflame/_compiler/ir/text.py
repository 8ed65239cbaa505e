"""A graph as text, one node to a line."""

from __future__ import annotations

import dataclasses
import textwrap
from typing import Any

from evenflame._compiler.ir.control import subgraphs
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._compiler.ir.primitives import Opaque, same_layout
from evenflame._core.types import TensorType


def value_names(graph: Graph) -> dict[Value, str]:
    names: dict[Value, str] = {x: x.name or f"input{at}" for at, x in enumerate(graph.inputs)}
    names |= {x: x.name or f"constant{at}" for at, x in enumerate(graph.constants)}
    return names | {x: f"%{at}" for at, x in enumerate(x for node in graph.nodes for x in node.results)}


def type_text(type: TensorType) -> str:
    if type.is_number:
        return f"{type.dtype._name} number"
    if type.is_contiguous:
        return repr(type)
    is_channels_last = type.ndim > 2 and same_layout(type, type.in_order((0, *range(2, type.ndim), 1)))
    return f"{type} channels-last" if is_channels_last else f"{type} strides {list(type.strides)}"


def settings(node: Node) -> list[str]:
    primitive: Any = node.primitive
    if isinstance(primitive, Opaque):
        return [f"for {', '.join(primitive.covers)}"]
    primitive = getattr(primitive, "main", primitive)
    fields = [x for x in dataclasses.fields(primitive) if x.repr] if dataclasses.is_dataclass(primitive) else []
    shown = [x.name for x in fields if x.name != "caller" and getattr(primitive, x.name) != x.default]
    return [f"{name}={getattr(primitive, name)!r}" for name in shown]


def as_text(graph: Graph) -> str:
    names = value_names(graph)

    def declared(x: Value) -> str:
        return f"{names[x]}: {type_text(x.type)}"

    lines = [f"input {declared(x)}" for x in graph.inputs] + [f"constant {declared(x)}" for x in graph.constants]
    for node in graph.nodes:
        operands = [names.get(x, "?") if isinstance(x, Value) else repr(x) for x in node.operands]
        call = f"{node.primitive.name}({', '.join(operands + settings(node))})"
        inner = [f"{name}:\n{textwrap.indent(as_text(x), '    ')}" for name, x in subgraphs(node.primitive).items()]
        call = "\n".join([call, *(textwrap.indent(text, "    ") for text in inner)])
        lines.append(f"{'folded ' * node.is_folded}{', '.join(map(declared, node.results))} = {call}")
    lines += [f"update {names[target]} = {names.get(x, '?')}" for target, x in graph.updates.items()]
    return "\n".join([*lines, f"return {', '.join(names.get(x, '?') for x in graph.outputs)}"])
