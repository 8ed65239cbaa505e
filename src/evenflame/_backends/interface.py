"""What a back end sees of a graph, and what it must offer."""

from __future__ import annotations

import abc
import dataclasses
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame._compiler.ir import graph as ir
from evenflame._compiler.ir.interpreter import evaluate
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._kernels.convolution import Window
from evenflame._kernels.pooling import Sliding
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.products.primitive import MatMul


class Value:
    """A tensor in a graph: its `name`, `dtype` and `shape`, and whether it `is_constant`."""

    __module__ = "evenflame.backends"

    def __init__(self, value: ir.Value) -> None:
        self.name, self.dtype, self.shape = value.name, value.type.dtype, tuple(value.type.shape)
        self.is_constant = value.is_constant

    def __repr__(self) -> str:
        return f"{'constant ' * self.is_constant}{self.name}: {self.dtype._name}{list(self.shape)}"


class Node:
    """One operation. `inputs` holds `Value`s, Python numbers, and None for what is left out."""

    __module__ = "evenflame.backends"

    def __init__(self, node: ir.Node, users: Mapping[ir.Value, Sequence[Any]]) -> None:
        self._node, self._used = node, tuple(x.index for x in node.results if users[x])
        self.op = op_of(node)
        self.inputs = [Value(x) if isinstance(x, ir.Value) else x for x in node.operands]
        self.outputs = [Value(x) for x in node.results]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        primitive: Any = self._node.primitive
        names = [x.name for x in dataclasses.fields(primitive)] if dataclasses.is_dataclass(primitive) else []
        attributes: dict[str, Any] = {}
        for name, value in ((name, getattr(primitive, name)) for name in names if name != "caller"):
            if isinstance(value, Window):
                attributes |= {key: getattr(value, key) for key in ("stride", "padding", "dilation", "groups")}
            elif name == "windows" and all(isinstance(x, Sliding) for x in value):
                attributes |= {key: tuple(vars(x)[key] for x in value) for key in vars(value[0])}
            else:
                attributes[name] = value
        return attributes

    def run(self, *inputs: Any) -> list[Tensor]:
        """Compute the outputs on evenflame's own kernels, from one tensor for each `Value` among `inputs`."""
        node = self._node
        return evaluate([node], dict(zip(node.values, inputs, strict=True)), node.results)

    def __repr__(self) -> str:
        return f"{', '.join(map(repr, self.outputs))} = {self.op}({', '.join(map(repr, self.inputs))})"


def op_of(node: ir.Node) -> str:
    return node.primitive.name if isinstance(node.primitive, Pointwise) else _op_of_class(type(node.primitive))


def _op_of_class(kind: type) -> str:
    return "matmul" if issubclass(kind, MatMul) else re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__).lower()


def all_ops() -> set[str]:
    kinds: list[type] = [Primitive]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    return {*Pointwise.by_name, *map(_op_of_class, kinds)}


class Subgraph:
    """Nodes in running order. Every value has a name of its own, and `inputs` are those that each run gives."""

    __module__ = "evenflame.backends"

    def __init__(self, graph: ir.Graph) -> None:
        self._graph, users = graph, graph.users()
        self.nodes = [Node(node, users) for node in graph.nodes]
        self.inputs, self.outputs = [Value(x) for x in graph.inputs], [Value(x) for x in graph.outputs]

    def to_onnx(self) -> Any:
        """Return an `onnx.ModelProto`, with the constants as its initializers."""
        from evenflame.onnx._export.model import static_model

        return static_model(self._graph)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.nodes))


class Backend(abc.ABC):
    """An engine that runs parts of graphs.

    Example:
        >>> class Declines(ef.backends.Backend):
        ...     name = "declines"
        ...     def supports(self, node):
        ...         return False
        ...     def compile(self, subgraph, constants):
        ...         raise AssertionError("it is given nothing")
        >>> ef.compile(ef.relu, backend=Declines())(ef.tensor([-1.0, 1.0]))
        tensor([0., 1.])
    """

    __module__ = "evenflame.backends"

    channels_last = False
    """Whether tensors of 3 to 5 dimensions come and go with dimension 1 innermost. Otherwise they are contiguous."""

    @property
    def name(self) -> str:
        """What `explain` and drawings call it."""
        return type(self).__name__

    @abc.abstractmethod
    def supports(self, node: Node) -> bool:
        """Return whether `compile` can be given this node."""

    @abc.abstractmethod
    def compile(self, subgraph: Subgraph, constants: Mapping[str, Tensor]) -> Callable[..., Sequence[Tensor]]:
        """Return a function from a tensor for each of `subgraph.inputs` to one for each of its `outputs`.

        `constants` has every constant value by name. They are given only here, so pack or copy them now.
        """


def check_allowed(backend: str) -> None:
    if ops.are_deterministic_algorithms_enabled():
        message = f"the {backend} back end is not deterministic, and use_deterministic_algorithms(True) is set."
        if not ops.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
