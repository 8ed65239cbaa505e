"""Walk a graph of primitives, and gather what the converters write into a ModelProto."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from onnx import ModelProto, NodeProto, helper

from evenflame._compiler.ir.graph import Constant, Graph, Value
from evenflame._version import __version__
from evenflame.onnx._export import control, elementwise, layers, movement, quantized, recurrent, reductions  # noqa: F401
from evenflame.onnx._export.converters import CONVERTERS, NOTED, Call
from evenflame.onnx._export.provenance import entry_for
from evenflame.onnx._export.writer import MICROSOFT, Symbol, Writer
from evenflame.onnx._known import as_eager_code
from evenflame.onnx._provenance import KEY, fingerprint, makers_in, note_of, uses_of
from evenflame.onnx._tensors import CODES, as_proto

DEFAULT_OPSET = 20
_OLDEST_IR_VERSION = 7
_LEAST_BYTES_SHARED = 1024

Shape = Sequence[int | str]


class Walk:
    """Converts a graph node by node. A subclass writes the formulas of the sizes that vary."""

    def __init__(self, graph: Graph, writer: Writer, input_names: Sequence[str]) -> None:
        self.graph, self.writer = graph, writer
        self.symbols: dict[Value, Symbol] = {
            x: Symbol(writer, name, x.type.dtype) for x, name in zip(graph.inputs, input_names, strict=False)
        }
        self._input_names = input_names
        self._failures: dict[str, str] = {}
        """Why a value has no nodes. That matters only if an output needs it."""
        self._calls: list[dict[str, Any]] = []
        """The entries of the file's note."""

    def symbol_of(self, value: Value) -> Symbol:
        if value not in self.symbols and isinstance(value, Constant):
            self.symbols[value] = self.writer.constant(value.data, value.name)
        return self.symbols.get(value) or self._failed(value, "a number that is given on each run")

    def _failed(self, value: Value, reason: str) -> Symbol:
        symbol = self.symbols[value] = self.writer.symbol("missing", value.type.dtype)
        self._failures[symbol.name] = reason
        return symbol

    def inline(self, graph: Graph, inputs: Sequence[Symbol]) -> list[Symbol]:
        self.symbols.update(zip(graph.inputs, inputs, strict=True))
        self.convert(graph)
        return list(map(self.symbol_of, graph.outputs))

    def convert(self, graph: Graph) -> None:
        for node in graph.nodes:
            call, reason = Call(self.writer, node, self.symbol_of, self.inline), "one of its results"
            given = [self.symbol_of(x) if isinstance(x, Value) else x for x in node.operands]
            try:
                results = self.converted(call, given)
            except NotImplementedError as error:
                results, reason = [], str(error)
            self.symbols.update(zip(node.results, results, strict=False))
            for x in node.results[len(results) :]:
                self._failed(x, f"{node.primitive.name} ({reason})")

    def converted(self, call: Call, operands: Sequence[Any]) -> list[Symbol]:
        writer, kind = self.writer, type(call.node.primitive)
        entry = entry_for(writer, call.fields, operands) if kind in NOTED and NOTED[kind](call) else None
        folds, first = writer.folds, len(writer.nodes)
        writer.folds = folds and not entry  # The primitive will need its operands as they were.
        try:
            results = CONVERTERS.get(kind, _refuse)(call, *operands)
        finally:
            writer.folds = folds
        results = results if isinstance(results, list) else [results]
        if entry and {x.name for x in results} <= {name for node in writer.nodes[first:] for name in node.output}:
            self._calls.append(entry | {"outputs": [x.name for x in results]})
        return results

    def model(
        self,
        inputs: Sequence[Shape],
        outputs: Mapping[str, Shape],
        *,
        listed: Collection[str] = (),
        omitted: Collection[str] = (),
    ) -> ModelProto:
        """The constants that are `listed` are inputs too, and those that are `omitted` have no initializer."""
        writer, opsets = self.writer, [helper.make_opsetid("", self.writer.opset)]
        model = ModelProto(opset_import=opsets, producer_name="evenflame", producer_version=__version__)
        model.ir_version = max(helper.find_min_ir_version_for(opsets), _OLDEST_IR_VERSION)
        graph, model.graph.name = model.graph, "main"
        self.convert(self.graph)
        for (name, shape), x in zip(outputs.items(), self.graph.outputs, strict=True):
            writer.nodes.append(helper.make_node("Identity", [self.symbol_of(x).name], [name], name=f"output {name}"))
            graph.output.append(helper.make_tensor_value_info(name, CODES[x.type.dtype], shape))
        needed = _needed(writer.nodes, outputs)[1]
        calls = [call for call in self._calls if not needed.isdisjoint(call["outputs"])]
        for call in calls:
            call["outputs"] = [name if name in needed else "" for name in call["outputs"]]
        roots = [*outputs, *(name for call in calls for name in call["inputs"])]
        unfolded = _copies_of_shared_weights(writer, _needed(writer.nodes, roots)[1])
        nodes, used = _needed([*(writer.folded[name] for name in unfolded), *writer.nodes], roots)
        if failures := Counter(reason for name, reason in self._failures.items() if name in used):
            raise NotImplementedError(f"these cannot be written as ONNX: {'; '.join(failures)}.")
        graph.node.extend(nodes)
        makers = makers_in(graph)
        if any(node.domain for node in makers.values()):
            model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        entries = [call | {"fingerprint": fingerprint(call, makers, writer.constants, writer.opset)} for call in calls]
        model.metadata_props.add(key=KEY, value=note_of(entries))
        for x, name, shape in zip(self.graph.inputs, self._input_names, inputs, strict=False):
            graph.input.append(helper.make_tensor_value_info(name, CODES[x.type.dtype], shape))
        for name, data in writer.constants.items():
            if name in used and name in listed:
                graph.input.append(helper.make_tensor_value_info(name, CODES[data.dtype], data.shape))
            if name in used and name not in omitted and name not in makers:
                graph.initializer.append(as_proto(data, name))
        return model


def _refuse(call: Call, *operands: Any) -> Symbol:
    raise NotImplementedError("ONNX has no such operator")


def _needed(nodes: Sequence[NodeProto], outputs: Collection[str]) -> tuple[list[NodeProto], set[str]]:
    used, kept = set(outputs), []
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            kept.append(node)
            used.update(uses_of(node))
    return kept[::-1], used


def _copies_of_shared_weights(writer: Writer, used: Collection[str]) -> list[str]:
    """The folded constants that would store a weight again, as the transpose of a tied embedding does."""
    sources = {name: {name} for name, x in writer.constants.items() if x.nbytes >= _LEAST_BYTES_SHARED}
    for name, node in writer.folded.items():
        sources[name] = {source for x in node.input for source in sources.get(x, ())}
    copies = defaultdict(list)
    for name in sources.keys() & set(used):
        for source in sources[name]:
            copies[source].append(writer.constants[name].nbytes)
    shared = {name for name, sizes in copies.items() if len(sizes) > 1 and sum(sizes) > writer.constants[name].nbytes}
    return [name for name in writer.folded if not shared.isdisjoint(sources[name])]


def static_model(graph: Graph) -> ModelProto:
    """For a graph of fixed shapes, whose inputs have names."""
    with as_eager_code():
        walk = Walk(graph, Writer(DEFAULT_OPSET, folds=True), [x.name for x in graph.inputs])
        outputs = {f"output{at}": x.type.shape for at, x in enumerate(graph.outputs)}
        return walk.model([x.type.shape for x in graph.inputs], outputs)
