"""A note in the files that we write, by which loading one gives back the model's own bits.

ONNX has no operator for many of our primitives, so they are written as formulas, which round differently. The note
says which nodes stand for which primitive, and our loader runs the primitive in their place. Other engines ignore it.
Each entry holds a fingerprint of its nodes, so if a tool has edited them since, they run as written.

The note is JSON, under `KEY` in the model's metadata: `{"version": 1, "calls": [...]}`. A call has the names of its
`inputs` and `outputs`, its `fingerprint`, and its `primitive` and `operands` as saved graphs encode them. The first two
inputs are vectors of the integers and the floats that vary, to which `{"number": i}` refers. `{"value": i}` is one of
the other inputs.
"""

from __future__ import annotations

import hashlib
import json
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from evenflame._core.tensor import Tensor
from evenflame.onnx._graph import Graph, Node
from evenflame.onnx._operators import TRANSLATIONS

KEY = "evenflame.primitives"
_VERSION = 1
_MOST_NODES_OF_A_CALL = 1024


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def uses_of(node: NodeProto) -> Iterator[str]:
    """Its inputs, and every name that its graphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        for inner in graph.node:
            yield from uses_of(inner)


def makers_in(graph: GraphProto) -> dict[str, NodeProto]:
    """The node that makes each value, in nested graphs too. Our files use no name twice."""
    makers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        for inner in subgraphs_of(node):
            makers |= makers_in(inner)
    return makers


def fingerprint(
    call: Mapping[str, Any], makers: Mapping[str, NodeProto], constants: Mapping[str, Any], opset: int
) -> str | None:
    """Of the nodes and literals between a call's inputs and its outputs. None if there are too many."""
    digest = hashlib.sha256(json.dumps([opset, call["primitive"], call["operands"], call["inputs"]]).encode())
    seen, waiting = set(call["inputs"]), list(filter(None, call["outputs"]))
    for _ in range(_MOST_NODES_OF_A_CALL):
        if not waiting:
            return digest.hexdigest()[:16]
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if node := makers.get(name):
            digest.update(node.SerializeToString())
            waiting += uses_of(node)
        elif isinstance(x := constants.get(name), Tensor):
            digest.update(f"{x.dtype._name}{list(x.shape)}".encode() + x._array().tobytes())
    return None


def note_of(calls: Sequence[Mapping[str, Any]]) -> str:
    return json.dumps({"version": _VERSION, "calls": calls}, separators=(",", ":"))


def with_primitives(graph: Graph, model: ModelProto, opset: int) -> Graph:
    """The graph of a model, with our primitives in the place of the nodes that its note lists, if it has one."""
    text = next((entry.value for entry in model.metadata_props if entry.key == KEY), None)
    if text is None:
        return graph
    try:
        note = json.loads(text)
        if note["version"] != _VERSION:
            return graph
        calls = {name: call for call in note["calls"] for name in call["outputs"] if name}
        return _restored(graph, calls, makers_in(model.graph), ChainMap(), opset)
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"its metadata entry {KEY!r} is damaged ({error!r}). It loads without that entry.") from error


def _restored(
    graph: Graph, calls: Mapping[str, Any], makers: Mapping[str, NodeProto], outer: ChainMap[str, Any], opset: int
) -> Graph:
    defined = outer.new_child(dict.fromkeys(x.name for x in graph.inputs) | graph.constants)
    nodes: list[Node] = []
    is_intact: dict[int, bool] = {}
    for node in graph.nodes:
        call = next((calls[name] for name in node.outputs if name in calls), None)
        if call is not None and id(call) not in is_intact:
            has_inputs = all(name in defined for name in call["inputs"] if name)
            is_intact[id(call)] = has_inputs and call["fingerprint"] == fingerprint(call, makers, defined, opset)
            if is_intact[id(call)]:
                nodes.append(_node_of(call))
        if call is None or not is_intact[id(call)]:
            bodies = {name: _restored(x, calls, makers, defined, opset) for name, x in node.subgraphs.items()}
            nodes.append(replace(node, attributes=node.attributes | bodies) if bodies else node)
        defined.update(dict.fromkeys(node.outputs))
    return replace(graph, nodes=nodes, is_ours=True)


def _node_of(call: Mapping[str, Any]) -> Node:
    attributes = {"call": json.dumps([call["primitive"], *call["operands"]])}
    inputs, outputs = tuple(call["inputs"]), tuple(call["outputs"])
    return Node("evenflame.Primitive", inputs, outputs, attributes, TRANSLATIONS["evenflame.Primitive"])
