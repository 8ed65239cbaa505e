"""Trace the functions of `cond` and `while_loop` into graphs of their own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from evenflame._codegen.symbolic import is_symbolic
from evenflame._compiler.ir.control import Cond, Loop
from evenflame._compiler.ir.graph import Constant, Graph, Input, Value
from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.pytree import tree_flatten, tree_unflatten
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType


class Outer(Protocol):
    """The trace in which the call is met."""

    def subgraph(self, function: Callable[..., Sequence[Tensor]], types: Sequence[TensorType], name: str) -> Graph: ...

    def changes(self, x: Tensor) -> bool:
        """Whether a tensor may hold other values on each run."""

    def add_node(self, primitive: Primitive, operands: Sequence[Tensor]) -> Any: ...


def _tensors(name: str, leaves: Sequence[Any]) -> list[Tensor]:
    """An integer travels as a tensor."""
    if odd := [x for x in leaves if not isinstance(x, Tensor | int)]:
        raise TypeError(f"{name}: under export its values must be tensors or integers, but one is {odd[0]!r}.")
    return [x if isinstance(x, Tensor) else ops.full((), x, dtype=dtypes.OF_PYTHON_TYPE[x.__class__]) for x in leaves]


def _like(leaves: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    return [x if isinstance(leaf, Tensor) else x.item() for leaf, x in zip(leaves, tensors, strict=True)]


def _lift_closures(outer: Outer, graphs: Sequence[Graph]) -> list[Tensor]:
    """Make inputs, of every graph, from the tensors of the outer trace that any of them took for constants."""

    def key(x: Constant) -> Hashable:
        return id(x.data._storage), x.data._offset, x.type

    lifted = {key(x): x.data for graph in graphs for x in graph.constants if outer.changes(x.data)}
    for graph in graphs:
        inputs: dict[Hashable, Input] = {name: graph.add_input(x._type) for name, x in lifted.items()}
        replaced: dict[Any, Value] = {x: inputs[key(x)] for x in graph.constants if key(x) in inputs}
        for node in graph.nodes:
            node.operands = [replaced.get(x, x) if isinstance(x, Value) else x for x in node.operands]
        graph.outputs = [replaced.get(x, x) for x in graph.outputs]
    return list(lifted.values())


def trace_cond(outer: Outer, truth: Tensor, functions: Sequence[Callable[[], Any]]) -> Any:
    results = []

    def flat(function: Callable[[], Any]) -> list[Tensor]:
        results.append(tree_flatten(function()))
        return _tensors("cond", [x for x in results[-1][0] if x is not None])

    graphs = [outer.subgraph(lambda function=function: flat(function), (), "cond") for function in functions]
    (leaves, structure), (other_leaves, other_structure) = results
    if structure != other_structure or _kinds(leaves) != _kinds(other_leaves):
        raise RuntimeError(f"cond: its branches return different structures, {structure} and {other_structure}.")
    operands = _lift_closures(outer, graphs)
    made = outer.add_node(Cond(*graphs), [truth, *operands]) if graphs[0].outputs else ()
    values = iter(_like([x for x in leaves if x is not None], made))
    return tree_unflatten([None if x is None else next(values) for x in leaves], structure)


def _kinds(leaves: Sequence[Any]) -> list[Any]:
    return [Tensor if isinstance(x, Tensor) else x.__class__ for x in leaves]


def trace_loop(outer: Outer, condition: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any]) -> Any:
    leaves, structure = tree_flatten(tuple(carried))
    first = _tensors("while_loop", leaves)

    def arguments(tensors: Sequence[Tensor]) -> Any:
        return tree_unflatten(_like(leaves, tensors), structure)

    def flat_condition(*tensors: Tensor) -> list[Tensor]:
        truth = condition(*arguments(tensors))
        return _tensors("while_loop", [truth != 0 if is_symbolic(truth) else truth])

    def flat_body(*tensors: Tensor) -> list[Tensor]:
        new_leaves, new_structure = tree_flatten(tuple(body(*arguments(tensors))))
        if new_structure != structure or _kinds(new_leaves) != _kinds(leaves):
            raise RuntimeError(f"while_loop: the body must return what it takes, {structure}, not {new_structure}.")
        return _tensors("while_loop", new_leaves)

    types = [x._type.new() for x in first]
    graphs = [outer.subgraph(function, types, "while_loop") for function in (flat_condition, flat_body)]
    operands = _lift_closures(outer, graphs)
    return arguments(outer.add_node(Loop(*graphs), [*first, *operands]))
