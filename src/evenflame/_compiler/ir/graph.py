"""A typed graph of primitives. It has no mutation: each value is computed once, from earlier ones."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from evenflame._core.generator import next_draw
from evenflame._core.primitive import Primitive, View
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES, TensorType


class Value:
    """The shape and dtype of `type` are binding. Its strides are the layout that is intended for it."""

    __slots__ = ("type", "name")  # A model has many thousands of values and nodes.

    def __init__(self, type: TensorType, name: str = "") -> None:
        self.type, self.name = type, name

    @property
    def is_constant(self) -> bool:
        return False


class Input(Value):
    """Given on each run: a tensor or, if its type says so, a Python number."""

    __slots__ = ()


class Constant(Value):
    __slots__ = ("data",)

    def __init__(self, data: Tensor, name: str = "") -> None:
        super().__init__(data._type, name)
        self.data = data

    @property
    def is_constant(self) -> bool:
        return True


class Result(Value):
    __slots__ = ("node", "index")
    __match_args__ = ("node",)

    def __init__(self, type: TensorType, node: Node, index: int) -> None:
        super().__init__(type)
        self.node, self.index = node, index

    @property
    def is_constant(self) -> bool:
        return self.node.is_folded


Operand = Value | bool | int | float | None
Rule = Callable[["Node"], Value | Sequence[Value] | None]


class Node:
    """One call of a primitive."""

    __slots__ = ("primitive", "operands", "results", "is_folded")
    __match_args__ = ("primitive", "operands")

    def __init__(
        self, primitive: Primitive, operands: Iterable[Any], types: Iterable[TensorType] | None = None
    ) -> None:
        self.primitive, self.operands = primitive, list(operands)
        types = infer(primitive, [type_of(x) for x in self.operands]) if types is None else types
        self.results = [Result(type, self, index) for index, type in enumerate(types)]
        self.is_folded = False
        """Whether it runs once, before the first run, because its operands are all constant."""

    @staticmethod
    def taking_over(results: Sequence[Result], primitive: Primitive, operands: Iterable[Any]) -> Node:
        """A node that now computes these results, so that their users need not change."""
        node = Node(primitive, operands, ())
        node.results = list(results)
        for index, result in enumerate(results):
            result.node, result.index = node, index
        return node

    @property
    def values(self) -> list[Value]:
        """The operands that are not written into the node itself, as numbers and None are."""
        return [x for x in self.operands if isinstance(x, Value)]


def type_of(operand: Operand) -> Any:
    return operand.type if isinstance(operand, Value) else NUMBER_TYPES.get(operand.__class__)


def infer(primitive: Primitive, types: Sequence[Any]) -> tuple[TensorType, ...]:
    """In a graph, a view that its operand's layout does not allow is a view of a contiguous copy."""
    try:
        inferred = primitive.infer(*types)
    except RuntimeError:
        if not isinstance(primitive, View):
            raise
        inferred = primitive.infer(types[0].new())
    return inferred if isinstance(inferred, tuple) else (inferred,)


class Graph:
    """Nodes in the order in which they run."""

    __module__ = "evenflame.compiler"

    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        self.updates: dict[Input, Value] = {}
        """Inputs that a run overwrites, each with what it holds afterwards."""
        self.draws = 0
        """How many random draws a run makes. Each is two number inputs, and those come last."""

    def with_draws(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """The inputs, followed by fresh draws from the default generator."""
        return *inputs, *(number for _ in range(self.draws) for number in next_draw())

    def add_input(self, type: TensorType, name: str = "") -> Input:
        self.inputs.append(Input(type, name))
        return self.inputs[-1]

    def add(self, primitive: Primitive, *operands: Operand, types: Iterable[TensorType] | None = None) -> list[Result]:
        self.nodes.append(Node(primitive, operands, types))
        return self.nodes[-1].results

    @property
    def results(self) -> list[Value]:
        """All that a run leaves behind."""
        return [*self.outputs, *self.updates.values()]

    @property
    def constants(self) -> list[Constant]:
        used = (*(x for node in self.nodes for x in node.operands), *self.results)
        return list(dict.fromkeys(x for x in used if isinstance(x, Constant)))

    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, once for each time, with None where it leaves the graph."""
        users: dict[Value, list[Node | None]] = {x: [] for node in self.nodes for x in node.results}
        for node in self.nodes:
            for x in node.values:
                users.setdefault(x, []).append(node)
        for x in self.results:
            users.setdefault(x, []).append(None)
        return users

    def rewrite(self, rule: Rule) -> None:
        """Offer each node to `rule`, which returns None to keep it, or else the values that replace its results.

        Nodes that the rule adds go where that node was.
        """
        nodes, self.nodes = self.nodes, []
        replaced: dict[Value, Value] = {}
        for node in nodes:
            if replaced:
                node.operands = [replaced.get(x, x) if isinstance(x, Value) else x for x in node.operands]
            if (new := rule(node)) is None:
                self.nodes.append(node)
            else:
                replaced.update(zip(node.results, [new] if isinstance(new, Value) else new, strict=False))
        self.outputs = [replaced.get(x, x) for x in self.outputs]
        self.updates = {target: replaced.get(x, x) for target, x in self.updates.items()}

    def copy(self) -> Graph:
        """The same inputs and constants, with nodes that can be changed without changing this graph."""
        made = Graph()
        made.inputs, made.draws = [*self.inputs], self.draws
        copies: dict[Value, Value] = {}
        for node in self.nodes:
            operands = [copies.get(x, x) if isinstance(x, Value) else x for x in node.operands]
            results = made.add(node.primitive, *operands, types=[x.type for x in node.results])
            made.nodes[-1].is_folded = node.is_folded
            copies.update(zip(node.results, results, strict=True))
        made.outputs = [copies.get(x, x) for x in self.outputs]
        made.updates = {target: copies.get(x, x) for target, x in self.updates.items()}
        return made

    def verify(self) -> None:
        """Raise RuntimeError, naming the node, unless the graph is well formed and well typed."""
        from evenflame._compiler.ir.verifier import verify

        verify(self)

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Write a picture of the graph as an SVG file, or as its source if the name ends in `.dot`.

        Graphviz lays it out if the `draw` extra is installed. Otherwise the nodes stand in one column.
        """
        from evenflame._compiler.ir.drawing import draw

        draw(self, path)

    def __str__(self) -> str:
        from evenflame._compiler.ir.text import as_text

        return as_text(self)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes>"


def extract(graph: Graph, nodes: Sequence[Node]) -> tuple[Graph, list[Value], list[Value]]:
    """Some nodes as a graph of their own, and the values of `graph` that its inputs and outputs stand for.

    Constants, and the folded nodes that make them, come along.
    """
    inside, part = set(nodes), Graph()
    for node in reversed(graph.nodes):
        if node in inside:
            inside.update(x.node for x in node.values if isinstance(x, Result) and x.is_constant)
    chosen = [node for node in graph.nodes if node in inside]
    made = {x for node in chosen for x in node.results}
    taken = list(dict.fromkeys(x for node in chosen for x in node.values if x not in made and not x.is_constant))
    users = graph.users()
    given: list[Value] = [x for node in nodes for x in node.results if any(user not in inside for user in users[x])]

    renamed: dict[Value, Value] = {x: part.add_input(x.type, x.name) for x in taken}
    for node in chosen:
        operands = [renamed.get(x, x) if isinstance(x, Value) else x for x in node.operands]
        results = part.add(node.primitive, *operands, types=[x.type for x in node.results])
        part.nodes[-1].is_folded = node.is_folded
        renamed.update(zip(node.results, results, strict=True))
    part.outputs = [renamed[x] for x in given]
    return part, taken, given
