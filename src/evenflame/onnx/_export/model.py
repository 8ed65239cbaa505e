"""Walk a graph of primitives, and gather what the converters write into a ModelProto."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from onnx import ModelProto, NodeProto, helper

from evenflame._compiler.ir.graph import Constant, Graph, Node, Value
from evenflame._version import __version__
from evenflame.onnx._export import elementwise, layers, movement, reductions  # noqa: F401
from evenflame.onnx._export.converters import CONVERTERS, Call
from evenflame.onnx._export.writer import Symbol, Writer
from evenflame.onnx._known import as_eager_code
from evenflame.onnx._tensors import CODES, as_proto

DEFAULT_OPSET = 20
_OLDEST_IR_VERSION = 7

Shape = Sequence[int | str]


class Walk:
    """Converts a graph node by node. Subclasses give symbols for the numbers that vary."""

    def __init__(self, graph: Graph, writer: Writer, input_names: Sequence[str]) -> None:
        self.graph, self.writer = graph, writer
        self.symbols: dict[Value, Symbol] = {
            x: Symbol(writer, name, x.type.dtype) for x, name in zip(graph.inputs, input_names, strict=False)
        }
        self._failures: dict[str, str] = {}
        """Why a value has no nodes. That matters only if an output needs it."""

    def parts(self, position: int, node: Node) -> tuple[Any, Sequence[Any]]:
        """The node's primitive and operands."""
        return node.primitive, node.operands

    def is_fixed(self, value: Value, dim: int) -> bool:
        return True

    def symbol_of(self, value: Value) -> Symbol:
        if value not in self.symbols and isinstance(value, Constant):
            self.symbols[value] = self.writer.constant(value.data, value.name)
        return self.symbols.get(value) or self._failed(value, "a number that is given on each run")

    def _failed(self, value: Value, reason: str) -> Symbol:
        symbol = self.symbols[value] = self.writer.symbol("missing", value.type.dtype)
        self._failures[symbol.name] = reason
        return symbol

    def convert(self) -> None:
        for position, node in enumerate(self.graph.nodes):
            fields, operands = self.parts(position, node)
            call, reason = Call(self.writer, node, fields, self.symbol_of, self.is_fixed), "one of its results"
            given = [self.symbol_of(x) if isinstance(x, Value) else x for x in operands]
            try:
                results = CONVERTERS.get(type(node.primitive), _refuse)(call, *given)
            except NotImplementedError as error:
                results, reason = [], str(error)
            results = results if isinstance(results, list) else [results]
            self.symbols.update(zip(node.results, results, strict=False))
            for x in node.results[len(results) :]:
                self._failed(x, f"{node.primitive.name} ({reason})")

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
        self.convert()
        for (name, shape), x in zip(outputs.items(), self.graph.outputs, strict=True):
            writer.nodes.append(helper.make_node("Identity", [self.symbol_of(x).name], [name], name=f"output {name}"))
            graph.output.append(helper.make_tensor_value_info(name, CODES[x.type.dtype], shape))
        nodes, used = _needed(writer.nodes, outputs)
        if failures := Counter(reason for name, reason in self._failures.items() if name in used):
            raise NotImplementedError(f"these cannot be written as ONNX: {'; '.join(failures)}.")
        graph.node.extend(nodes)
        for x, shape in zip(self.graph.inputs, inputs, strict=False):
            graph.input.append(helper.make_tensor_value_info(self.symbols[x].name, CODES[x.type.dtype], shape))
        for name, data in writer.constants.items():
            if name in used and name in listed:
                graph.input.append(helper.make_tensor_value_info(name, CODES[data.dtype], data.shape))
            if name in used and name not in omitted:
                graph.initializer.append(as_proto(data, name))
        return model


def _refuse(call: Call, *operands: Any) -> Symbol:
    raise NotImplementedError("ONNX has no such operator")


def _needed(nodes: Sequence[NodeProto], outputs: Collection[str]) -> tuple[list[NodeProto], set[str]]:
    used, kept = set(outputs), []
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            kept.append(node)
            used.update(node.input)
    return kept[::-1], used


def static_model(graph: Graph) -> ModelProto:
    """For a graph of fixed shapes, whose inputs have names."""
    with as_eager_code():
        walk = Walk(graph, Writer(DEFAULT_OPSET, folds=True), [x.name for x in graph.inputs])
        outputs = {f"output{at}": x.type.shape for at, x in enumerate(graph.outputs)}
        return walk.model([x.type.shape for x in graph.inputs], outputs)
