"""Find and replace the symbolic sizes in primitives, types and graphs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from evenflame._codegen.symbolic import Symbol
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._core.types import TensorType, tensor_type

_Data = TypeVar("_Data")


def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.init)


field_names: Callable[[Any], tuple[str, ...]] = functools.cache(_field_names)


def _parts(x: Any) -> tuple[Any, ...] | None:
    if isinstance(x, tuple):
        return x
    if isinstance(x, TensorType):
        return (x.shape, x.strides) if x.is_symbolic else None
    if hasattr(type(x), "__dataclass_fields__"):
        return tuple([getattr(x, name) for name in field_names(type(x))])
    return None


def with_sizes(x: _Data, value_of: Callable[[Symbol], Any]) -> _Data:
    """Plain data, such as a primitive, with each symbol replaced. What holds none is returned as it is."""
    data: Any = x
    if isinstance(x, Symbol):
        return value_of(x)
    if type(x) is Graph:
        return cast(_Data, graph_with_sizes(data, value_of, infers=False))
    if (parts := _parts(x)) is None:
        return x
    new: list[Any] = [part if type(part) is int else with_sizes(part, value_of) for part in parts]
    if all(part is old for part, old in zip(new, parts, strict=True)):
        return x
    if isinstance(x, tuple):
        data = data._make(new) if hasattr(x, "_make") else tuple(new)
    elif isinstance(x, TensorType):
        data = tensor_type(x.dtype, new[0], new[1], x.place)
    else:
        data = dataclasses.replace(data, **dict(zip(field_names(type(x)), new, strict=True)))
    return data


def symbols_in(x: Any) -> list[Symbol]:
    if isinstance(x, Symbol):
        return [x]
    if type(x) is Graph:
        return [symbol for node in x.nodes for symbol in symbols_of(node)]
    return [symbol for part in _parts(x) or () if type(part) is not int for symbol in symbols_in(part)]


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
