"""Find the convolutions and linears of a graph, and know them again in its captures at other sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from evenflame._compiler.ir.graph import Constant, Graph, Node, Result, Value
from evenflame._compiler.ir.interpreter import evaluate
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._ops.convolution.primitives import Convolution
from evenflame._ops.digests import digest
from evenflame._ops.normalization.channels import STANDARDIZE
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.quantized import MOST_TERMS, IntegerConvolution, IntegerLinear

_DEEPEST_WEIGHT = 8
"""The most operators between a stored tensor and the weight that is made of it."""


@dataclass(frozen=True, eq=False)
class Layer:
    key: Hashable
    name: str
    node: Node
    norm: Node | None
    """A batch norm that alone reads the result."""

    @property
    def input(self) -> Value:
        return self.node.values[0]

    @property
    def output(self) -> Result:
        return (self.norm or self.node).results[0]

    @property
    def channel_dim(self) -> int:
        """Of the input and the output, counted from the end."""
        return 1 - self.input.type.ndim if isinstance(self.node.primitive, Convolution) else -1

    @property
    def groups(self) -> int:
        return self.node.primitive.window.groups if isinstance(self.node.primitive, Convolution) else 1

    @property
    def on_integers(self) -> Primitive:
        if isinstance(primitive := self.node.primitive, Convolution):
            return IntegerConvolution(primitive.window._replace(square=0), primitive.padding_after)
        return IntegerLinear()

    def weight(self) -> Tensor:
        """As float32 [out, in / groups, *tap]."""
        weight, primitive = value_of(self.node.operands[1]), self.node.primitive
        return weight.T if isinstance(primitive, MatMul) and not primitive.transposes_right else weight


def value_of(x: Value) -> Tensor:
    """Of a value that depends on constants alone, as float32."""
    nodes: list[Node] = []

    def visit(value: Value) -> None:
        if isinstance(value, Result) and value.node not in nodes:
            for operand in value.node.values:
                visit(operand)
            nodes.append(value.node)

    visit(x)
    result: Tensor = evaluate(nodes, {}, [x])[0].float()
    return result


class Finder:
    def __init__(self, named: Mapping[str, Tensor], skip: Collection[str]) -> None:
        self._names = {id(x._storage): name for name, x in named.items()}
        self._skipped = {name for name in named if any(is_within(name, prefix) for prefix in skip)}
        self._digests: dict[Hashable, tuple[str, Tensor]] = {}

    def layers(self, graph: Graph) -> list[Layer]:
        users, seen, found = graph.users(), Counter[Hashable](), []
        for node in graph.nodes:
            if not self._is_layer(node) or (name := self._name_of(node.operands[1])) in self._skipped:
                continue
            identity = self._identity(node.operands[1])
            seen[identity] += 1
            reader, *others = users[node.results[0]] or [None]
            norm = reader if reader and not others and self._is_norm_of(node, reader) else None
            found.append(Layer((identity, seen[identity]), name, node, norm))
        return found

    def _is_layer(self, node: Node) -> bool:
        match node:
            case Node(MatMul(_, False, transposes), [x, weight, bias]) if weight.type.ndim == 2:
                outputs, terms = weight.type.shape[:: 1 if transposes else -1]
            case Node(Convolution(window), [x, weight, bias]) if min(window.padding) >= 0:
                outputs, terms = weight.type.shape[0], math.prod(weight.type.shape[1:])
            case _:
                return False
        if bias is not None and (bias.type.shape != (outputs,) or not self._identity(bias)):
            return False
        fits = x.type.dtype.is_floating_point and outputs > 0 and 0 < terms <= MOST_TERMS
        return fits and self._identity(weight) is not None and self._identity(x) is None

    def _is_norm_of(self, node: Node, reader: Node) -> bool:
        if reader.primitive is not STANDARDIZE or reader.operands[0] is not node.results[0]:
            return False
        shape = node.results[0].type.shape
        per_channel = (shape[1], *[1] * (len(shape) - 2)) if isinstance(node.primitive, Convolution) else shape[-1:]
        return all(x.type.shape == per_channel and self._identity(x) for x in reader.values[1:])

    def _identity(self, x: Any, depth: int = _DEEPEST_WEIGHT) -> Hashable:
        """What a value is made from, if that is stored tensors alone. Otherwise None."""
        if isinstance(x, Constant):
            if (window := (id(x.data._storage), x.data._offset, x.type)) not in self._digests:
                self._digests[window] = digest(x.data), x.data  # Kept, so that its storage's id is not reused.
            return self._names.get(window[0]), self._digests[window][0]
        if not isinstance(x, Result) or not depth or not x.node.values:
            return None
        parts = []
        for operand in x.node.values:
            parts.append(self._identity(operand, depth - 1))
            if parts[-1] is None:
                return None
        return x.node.primitive, x.index, *parts

    def _name_of(self, x: Value) -> str:
        while isinstance(x, Result):
            x = x.node.values[0]
        assert isinstance(x, Constant)
        return x.name or self._names.get(id(x.data._storage), "weight")


def is_within(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith(f"{prefix}.")
