"""Find and replace the symbolic sizes in primitives, types and graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from evenflame._codegen.symbolic import Symbol
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._core.symbolic_plans import map_leaves, parts_of

_Data = TypeVar("_Data")


def with_sizes(x: _Data, value_of: Callable[[Symbol], Any]) -> _Data:
    """Plain data, such as a primitive, with each symbol replaced. What holds none is returned as it is."""

    def replaced(leaf: Any) -> Any:
        if isinstance(leaf, Symbol):
            return value_of(leaf)
        return graph_with_sizes(leaf, value_of, infers=False) if type(leaf) is Graph else leaf

    changed: _Data = map_leaves(replaced, x)
    return changed


def symbols_in(x: Any) -> list[Symbol]:
    if isinstance(x, Symbol):
        return [x]
    if type(x) is Graph:
        return [symbol for node in x.nodes for symbol in symbols_of(node)]
    return [symbol for part in parts_of(x) or () if type(part) is not int for symbol in symbols_in(part)]


def symbols_of(node: Node) -> list[Symbol]:
    """Those in a node's primitive, its numbers and its results' types."""
    return symbols_in((node.primitive, *node.operands, *(x.type for x in node.results)))


def identity_of(x: Any) -> Hashable:
    """A key for a number that never compares symbols, and that tells 1 from 1.0, and 0.0 from -0.0."""
    return x.key if isinstance(x, Symbol) else repr(x)


def graph_with_sizes(graph: Graph, value_of: Callable[[Symbol], Any], *, infers: bool = True) -> Graph:
    """A copy with each symbol replaced. Its types are inferred again, or else keep their layouts."""
    new_type = functools.cache(lambda type: with_sizes(type, value_of))
    made = Graph()
    made.draws = graph.draws
    copies: dict[Value, Value] = {x: made.add_input(new_type(x.type), x.name) for x in graph.inputs}
    for node in graph.nodes:
        operands = [copies.get(x, x) if isinstance(x, Value) else with_sizes(x, value_of) for x in node.operands]
        types = None if infers else [new_type(x.type) for x in node.results]
        results = made.add(with_sizes(node.primitive, value_of), *operands, types=types)
        copies.update(zip(node.results, results, strict=True))
    made.outputs = [copies.get(x, x) for x in graph.outputs]
    made.updates = {made.inputs[graph.inputs.index(target)]: copies.get(x, x) for target, x in graph.updates.items()}
    return made
