"""Run the nodes that we cannot on ONNX Runtime, in as few sessions as the graph allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from evenflame._backends.grouping import in_phases
from evenflame._backends.interface import check_allowed
from evenflame._backends.onnx_runtime import Session
from evenflame._compiler.runtime.watching import watching
from evenflame._core.tensor import Tensor
from evenflame.onnx._graph import Node
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._tensors import CODES, as_proto

_NAME = "onnxruntime"
_OLDEST_IR_VERSION = 4  # The first in which an initializer need not be an input.


class Fallback:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = opsets

    def __call__(self, nodes: Sequence[Node], outputs: Sequence[str], constants: Mapping[str, Any]) -> list[Node]:
        makers = {name: node for node in nodes for name in node.outputs}
        lacking = {node for node in nodes if node.refusal}
        phases = in_phases(nodes, lambda node: [makers[x] for x in node.uses if x in makers], lacking)
        wanted, result = set(outputs), list[Node]()
        for is_lacking, group in reversed(phases):
            result += [self._as_one_node(group, wanted, constants)] if is_lacking else reversed(group)
            wanted.update(name for node in group for name in node.uses)
        return result[::-1]

    def _as_one_node(self, nodes: Sequence[Node], wanted: set[str], constants: Mapping[str, Any]) -> Node:
        made = dict.fromkeys(name for node in nodes for name in node.outputs)
        used = dict.fromkeys(name for node in nodes for name in node.uses if name not in made)
        inputs, outputs = tuple(x for x in used if x not in constants), tuple(x for x in made if x in wanted)
        own = {name: constants[name] for name in used if name in constants}
        group = Group([node.source for node in nodes], inputs, outputs, own, self.opsets)
        return Node(_NAME, inputs, outputs, {"body": group}, TRANSLATIONS["evenflame.Call"], ", ".join(group.ops))


class Group:
    """A session is made when the types of its inputs are known. It takes any shapes."""

    def __init__(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Any],
        opsets: Mapping[str, int],
    ) -> None:
        self.nodes, self.inputs, self.outputs, self.constants, self.opsets = nodes, inputs, outputs, constants, opsets
        self.ops = [node.op_type for node in nodes]
        self._session: Session | None = None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        check_allowed(_NAME)
        if watching.executables is not None:
            watching.elsewhere.setdefault(_NAME, []).extend(self.ops)
        if self._session is None:
            self._session = Session(self._model(inputs))
        return tuple(self._session(*inputs))

    def _model(self, examples: Sequence[Any]) -> Any:
        inputs = [helper.make_value_info(name, _type_of(x)) for name, x in zip(self.inputs, examples, strict=True)]
        outputs = [ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, _NAME, inputs, outputs)
        for name, x in self.constants.items():
            graph.initializer.append(x if isinstance(x, TensorProto) else as_proto(x, name))
            graph.initializer[-1].name = name
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), _OLDEST_IR_VERSION)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)


def _type_of(x: Any) -> Any:
    if isinstance(x, list) and x:
        return helper.make_sequence_type_proto(_type_of(x[0]))
    if not hasattr(x, "dtype"):
        raise TypeError(f"ONNX Runtime takes tensors, arrays and lists of them, but got {x!r}.")
    code = CODES[x.dtype] if isinstance(x, Tensor) else helper.np_dtype_to_tensor_dtype(x.dtype)
    return helper.make_tensor_type_proto(code, None)
