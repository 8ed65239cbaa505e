"""Read a model from a file that may be damaged, into a `Graph` that is whole."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import os
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, defs, helper

from evenflame._compiler.runtime.collector import collector_paused
from evenflame.onnx import _inlining, _schemas, _tensors
from evenflame.onnx._external_data import ModelFiles
from evenflame.onnx._graph import Definition, Graph, Header, ModelMetadata, Node, Translation, ValueInfo
from evenflame.onnx._known import MOST_KNOWN_ELEMENTS
from evenflame.onnx._lean import lean_model
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._provenance import with_primitives

_MOST_BYTES = 1 << 31  # Protocol Buffers' own limit.

Opsets = Mapping[str, int]
Lacking = MutableMapping[str, str]
"""The values whose element type we lack, and that type's name."""


class UnparsableModel(ValueError):
    """The bytes hold no model at all."""


@collector_paused()
def read_model(source: Any, replaced: Mapping[str, np.ndarray] | None = None) -> tuple[Graph, Header]:
    """`source` is a path, a binary file, a file's bytes or a ModelProto. `replaced` stand for some initializers."""
    path = Path(source) if isinstance(source, (str, os.PathLike)) else None
    try:
        model = source if isinstance(source, ModelProto) else _read_file(path) if path else _parse(_bytes_of(source))
        if not model.HasField("graph") or not model.graph.output:
            raise UnparsableModel("it has no graph with outputs. Is it empty or truncated?")
        if not model.opset_import:
            raise ValueError("it does not say which operator set it uses. Is it truncated?")
        functions = {(function.domain, function.name, function.overload): function for function in model.functions}
        _inlining.check_expansion(model.graph, functions)
        opsets = _schemas.read_opsets(x for owner in (*model.functions, model) for x in owner.opset_import)
        if replaced:
            _replace_initializers(model.graph, replaced)
        graph = Reader(path, functions).graph(model.graph, opsets, ChainMap())
        if graph.captures:
            raise ValueError(f"nothing defines the value {graph.captures[0]!r}.")
        graph = with_primitives(graph, model, opsets.get("", 0))
    except ValueError as error:
        raise ValueError(f"{path or 'this'} is not a valid ONNX model: {error}") from error
    return graph, _header(model, opsets)


def _header(model: ModelProto, opsets: Opsets) -> Header:
    graph = model.graph
    custom = {entry.key: entry.value for entry in model.metadata_props}
    metadata = ModelMetadata(
        model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string, model.model_version, custom
    )
    types = {value.name: _tensors.type_text(value.type) for value in (*graph.output, *graph.input)}
    return Header(model.ir_version, opsets, metadata, types)


def _replace_initializers(graph: GraphProto, replaced: Mapping[str, np.ndarray]) -> None:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for name, array in replaced.items():
        old, new = stored.get(name), onnx.numpy_helper.from_array(array, name)
        if old is None or (old.dims, old.data_type) != (new.dims, new.data_type):
            raise ValueError(f"it has no initializer {name!r} of {array.dtype}{list(array.shape)} to replace.")
        old.CopyFrom(new)


def _read_file(path: Path) -> ModelProto:
    if (size := path.stat().st_size) >= _MOST_BYTES:
        raise ValueError(f"it has {size} bytes. A model of 2 GiB or more keeps its weights as external data.")
    if (model := lean_model(path)) is not None:
        return model
    with path.open("rb") as file:
        return _parse(file.read(size))


def _bytes_of(source: Any) -> bytes:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if hasattr(source, "read"):
        return source.read()
    raise TypeError(f"expected a path, a binary file, bytes or a ModelProto, but got {type(source).__name__}.")


def _parse(data: bytes) -> ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise UnparsableModel(f"it is truncated, damaged or of another format ({error}).") from error


class Reader:
    def __init__(self, path: Path | None, functions: Mapping[_inlining.FunctionKey, Any]) -> None:
        self.files, self.functions = ModelFiles(path), functions
        self.serials = itertools.count()
        self.depth = 0
        self._small_constants: dict[bytes, Any] = {}
        """By their attribute's bytes. Exporters write the same few numbers in thousands of nodes."""

    def graph(self, proto: GraphProto, opsets: Opsets, outer: ChainMap[str, str]) -> Graph:
        inputs, outputs = ([*map(_tensors.read_value_info, values)] for values in (proto.input, proto.output))
        graph, lacking = Graph(inputs, outputs, []), outer.new_child()
        for tensor in proto.initializer:
            self._add_constant(graph, tensor.name, _tensors.read_tensor(tensor, self.files), lacking)
        for sparse in proto.sparse_initializer:
            self._add_constant(graph, sparse.values.name, _tensors.read_sparse_tensor(sparse, self.files), lacking)
        for value in (*proto.input, *proto.value_info, *proto.output):
            if (code := value.type.tensor_type.elem_type) and code not in _tensors.DTYPES:
                lacking[value.name] = _tensors.type_name(code)
        self._add_nodes(graph, proto.node, opsets, lacking)
        graph.nodes = _in_running_order(graph)
        return graph

    def _add_constant(self, graph: Graph, name: str, value: Any, lacking: Lacking) -> None:
        if name in graph.constants:
            raise ValueError(f"the value {name!r} is defined twice.")
        graph.constants[name] = value
        if isinstance(value, TensorProto):
            lacking[name] = _tensors.type_name(value.data_type)

    def _add_nodes(
        self, graph: Graph, protos: Iterable[NodeProto], opsets: Opsets, lacking: ChainMap[str, str]
    ) -> None:
        self.depth += 1
        if self.depth > 2 * _inlining.MOST_DEPTH:
            raise ValueError(f"graphs and functions are nested more than {2 * _inlining.MOST_DEPTH} deep.")
        for proto in protos:
            if next(self.serials) > 2 * _inlining.MOST_NODES:
                raise ValueError(f"its functions expand to more than {_inlining.MOST_NODES} nodes.")
            _schemas.check_names(proto)
            if function := self.functions.get(_inlining.key_of(proto)):
                self.inline(graph, proto, function, function.attribute_proto, opsets, lacking)
                continue
            op, schema = _schemas.name_of(proto), _schemas.checked_schema(proto, opsets)
            if op == "Constant":
                self._add_constant(graph, proto.output[0], self._constant(proto), lacking)
            elif op not in TRANSLATIONS and schema and (function := _schemas.fixed_body(schema, opsets)):
                self.inline(graph, proto, function, _schemas.defaults(schema), opsets, lacking)
            else:
                graph.nodes.append(self._node(graph, proto, schema, opsets, lacking))
        self.depth -= 1

    def inline(
        self, graph: Graph, call: NodeProto, function: Any, defaults: Any, opsets: Opsets, lacking: ChainMap[str, str]
    ) -> None:
        body = _inlining.inlined(call, function, defaults, f"{call.op_type}#{next(self.serials)}/")
        self._add_nodes(graph, body, {**opsets, **_schemas.read_opsets(function.opset_import)}, lacking)

    def _constant(self, proto: NodeProto) -> Any:
        if len(proto.attribute) != 1:
            raise ValueError(f"the Constant node {proto.output[0]!r} needs exactly one value.")
        attribute = proto.attribute[0]
        if attribute.type != AttributeProto.TENSOR or math.prod(attribute.t.dims[:]) > MOST_KNOWN_ELEMENTS:
            return self._value_of(attribute)
        if (key := attribute.SerializeToString()) not in self._small_constants:
            self._small_constants[key] = self._value_of(attribute)
        return self._small_constants[key]

    def _value_of(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return _tensors.read_tensor(attribute.t, self.files)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return _tensors.read_sparse_tensor(attribute.sparse_tensor, self.files)
        value = helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
            return onnx.numpy_helper.from_array(np.array(value, object))
        return _constant_of_numbers(value)

    def _node(
        self, graph: Graph, proto: NodeProto, schema: defs.OpSchema | None, opsets: Opsets, lacking: ChainMap[str, str]
    ) -> Node:
        op, outputs = _schemas.name_of(proto), tuple(proto.output[:])
        attributes = {x.name: self._attribute(x, opsets, lacking) for x in _schemas.attributes_of(proto)}
        if widened := _with_widened_constants(proto, graph):
            proto = widened
            attributes |= {"widened": 1} if op.endswith("GatherBlockQuantized") else {}
        inputs = proto.input[:]
        translation = TRANSLATIONS.get(op)
        if translation and translation.accepts and not translation.accepts(proto):
            translation = None
        if refusal := _schemas.refusal(proto, schema, translation, lacking):
            return Node(op, tuple(inputs), outputs, attributes, None, proto.name, refusal, _detached(proto))
        if schema is None:
            assert translation is not None
            return _extension_node(proto, attributes, translation)
        if translation is None:
            definition = Definition(functools.partial(_defined, _detached(proto), schema, opsets))
            return Node(op, tuple(inputs), outputs, {"body": definition}, TRANSLATIONS["evenflame.Call"], proto.name)
        # What older operator sets give as an attribute, newer ones give as an input.
        for position, parameter in enumerate(translation.inputs):
            if parameter in attributes:
                inputs += [""] * (position + 1 - len(inputs))
                inputs[position] = f"{op}#{next(self.serials)}/{parameter}"
                self._add_constant(graph, inputs[position], _constant_of_numbers(attributes.pop(parameter)), lacking)
        context = {"opset": schema.since_version, "outputs": len(outputs)}
        attributes |= {name: value for name, value in context.items() if name in translation.attributes}
        return Node(op, tuple(inputs), outputs, attributes, translation, proto.name)

    def _attribute(self, proto: AttributeProto, opsets: Opsets, lacking: ChainMap[str, str]) -> Any:
        if proto.type == AttributeProto.GRAPH:
            return self.graph(proto.g, opsets, lacking)
        if proto.type == AttributeProto.TENSOR:
            return _tensors.read_tensor(proto.t, self.files)
        value = helper.get_attribute_value(proto)
        return tuple(map(_schemas.decoded, value)) if isinstance(value, list) else _schemas.decoded(value)


def _extension_node(proto: NodeProto, attributes: dict[str, Any], translation: Translation) -> Node:
    form = translation.extension
    assert form is not None
    count = len(proto.input) if form.most_inputs is None else form.most_inputs
    inputs = (*proto.input, *[""] * count)[:count]
    outputs = tuple(proto.output[: form.most_outputs])
    attributes = {name: value for name, value in attributes.items() if name not in form.only}
    if "outputs" in translation.attributes:
        attributes["outputs"] = len(outputs)
    return Node(_schemas.name_of(proto), inputs, outputs, attributes, translation, proto.name)


def _with_widened_constants(proto: NodeProto, graph: Graph) -> NodeProto | None:
    """If the node only dequantizes constants of under 8 bits, the same node on copies with a byte for each value."""
    if proto.op_type not in ("DequantizeLinear", "GatherBlockQuantized"):
        return None
    narrow = [name for name in proto.input if _tensors.is_narrow_integer(graph.constants.get(name))]
    if not narrow or proto.input[0] not in narrow:
        return None
    for name in narrow:
        graph.constants[f"{name}#bytes"] = _tensors.widened(graph.constants[name])
    result = _detached(proto)
    result.input[:] = [f"{name}#bytes" if name in narrow else name for name in proto.input]
    return result


def _detached(proto: NodeProto) -> NodeProto:
    """A copy, which does not keep the whole file in memory."""
    return NodeProto.FromString(proto.SerializeToString())


def _defined(call: NodeProto, schema: defs.OpSchema, opsets: Opsets, types: Sequence[Any]) -> Graph:
    """The standard's definition of an operator, for inputs of these dtypes and shapes, each of which may be None."""
    inputs = [f"input {at}" if name else "" for at, name in enumerate(call.input)]
    outputs = [f"output {at}" for at, name in enumerate(call.output) if name]
    graph = Graph([ValueInfo(x, None, None) for x in inputs], [ValueInfo(x, None, None) for x in outputs], [])
    call = _detached(call)
    call.input[:], call.output[:] = inputs, [name and f"output {at}" for at, name in enumerate(call.output)]
    function = _schemas.body_for_types(call, schema, opsets, types)
    Reader(None, {}).inline(graph, call, function, _schemas.defaults(schema), opsets, ChainMap())
    if refusals := [node.refusal for node in graph.all_nodes() if node.refusal]:
        raise NotImplementedError(f"{schema.name} is defined by {refusals[0]}, which is not built.")
    return graph


def _constant_of_numbers(value: Any) -> Any:
    array = np.array(value)
    return _tensors.constant(array.astype(np.float32 if array.size and array.dtype.kind == "f" else np.int64))


def _in_running_order(graph: Graph) -> list[Node]:
    """The file's order, except that a node waits for what it uses."""
    given = {*graph.constants, *(value.name for value in graph.inputs)}
    if len({value.name for value in graph.inputs}) < len(graph.inputs):
        raise ValueError("two inputs have the same name.")
    makers: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise ValueError(f"the value {name!r} is defined twice.")
            makers[name] = position
    order = list(_ready_first([{makers[name] for name in node.uses if name in makers} for node in graph.nodes]))
    if stuck := set(range(len(graph.nodes))) - set(order):
        raise ValueError(f"the graph has a cycle, which {graph.nodes[min(stuck)]} waits for.")
    return [graph.nodes[position] for position in order]


def _ready_first(waits_for: list[set[int]]) -> Iterator[int]:
    followers = defaultdict(list)
    for position, earlier in enumerate(waits_for):
        for other in earlier:
            followers[other].append(position)
    ready = [position for position, earlier in enumerate(waits_for) if not earlier]
    while ready:
        yield (position := heapq.heappop(ready))
        for follower in followers[position]:
            waits_for[follower].remove(position)
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
