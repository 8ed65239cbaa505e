"""Graphs and nested results as JSON data. Decoding builds only this package's own plain classes, and runs nothing."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen import scalars
from evenflame._codegen.symbolic import SymFloat, SymInt
from evenflame._compiler.export.operator_names import class_named, name_in_version_1, name_of
from evenflame._compiler.ir.control import subgraphs
from evenflame._compiler.ir.graph import Constant, Graph, Value
from evenflame._core import devices, dtypes
from evenflame._core.primitive import Primitive
from evenflame._core.pytree import LEAF, PLAIN_TYPES, TreeSpec, container_spec, flatten, rebuild
from evenflame._core.types import NUMBER_TYPES, Size, TensorType, tensor_type
from evenflame._ops.pointwise import Pointwise

_NAMED: dict[str, dict[str, Any]] = {
    "dtype": dtypes.BY_NAME,
    "pointwise": Pointwise.by_name,
    "format": {name: x for name, x in vars(devices).items() if isinstance(x, devices.memory_format)},
    "scalar": {x.name: x for x in vars(scalars).values() if isinstance(x, scalars.Scalar)},
    "device": {"cpu": devices.CPU_DEVICE, "meta": devices.META_DEVICE},
}
_MOST_DRAWS = 100_000


def _field_names(cls: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls) if field.init)
    return tuple(getattr(cls, "_fields", ()))


def encode(x: Any, number: Callable[[float], Any]) -> Any:
    """`number` encodes each int and float."""
    if x is None or type(x) in (bool, str):
        return x
    if type(x) in (int, float, SymInt, SymFloat):
        return number(x)
    if isinstance(x, TensorType):
        return {"type": encode((x.dtype, x.shape, x.strides), number)}
    if (saved_name := name_of(type(x))) is not None:
        fields = {name: encode(getattr(x, name), number) for name in _field_names(type(x))}
        return {"op": saved_name, "fields": fields}
    if type(x) in (tuple, Size):
        return [encode(item, number) for item in x]
    if isinstance(x, Pointwise):
        return {"pointwise": x.name}
    for kind, table in _NAMED.items():
        if name := next((name for name, known in table.items() if known is x), None):
            return {kind: name}
    raise NotImplementedError(f"export: a graph that holds {x!r} cannot be stored.")


def _checked_type(dtype: dtypes.dtype, shape: Sequence[int], strides: Sequence[int]) -> TensorType:
    if any(stride < 0 for stride in strides):
        raise ValueError(f"strides {list(strides)} are negative")
    return tensor_type(dtype, shape, strides)


def decode(data: Any, number: Callable[[int], Any], make_type: Callable[..., Any] = _checked_type) -> Any:
    """`number` gives the value of each `{"number": index}`."""
    if isinstance(data, list):
        return tuple(decode(item, number, make_type) for item in data)
    if not isinstance(data, dict):
        return data
    if "fields" in data:
        fields = {name: decode(item, number, make_type) for name, item in data["fields"].items()}
        saved_name = data["op"] if "op" in data else name_in_version_1(data["class"], fields)
        return class_named(saved_name)(**fields)
    ((kind, detail),) = data.items()
    if kind == "number":
        return number(detail)
    if kind == "float":
        return float.fromhex(detail)
    if kind == "type":
        return make_type(*decode(detail, number))
    if detail not in _NAMED[kind]:
        raise ValueError(f"there is no {kind} named {detail!r} in this release")
    return _NAMED[kind][detail]


def literal(number: float) -> Any:
    return {"float": number.hex()} if isinstance(number, float) else number


def encode_graph(graph: Graph, constant: Callable[[Constant], int], number: Callable[[float], Any]) -> dict[str, Any]:
    """Values are numbered: the inputs, and then each node's results. Types are left to be inferred."""
    numbers: dict[Value, int] = {x: at for at, x in enumerate(graph.inputs)}

    def operand(x: Any) -> Any:
        if isinstance(x, Constant):
            return {"constant": constant(x)}
        return {"value": numbers[x]} if isinstance(x, Value) else encode(x, number)

    def primitive(x: Primitive) -> Any:
        if not (inner := subgraphs(x)):
            return encode(x, number)
        graphs = {
            name: [[encode(y.type, number) for y in part.inputs], encode_graph(part, constant, number)]
            for name, part in inner.items()
        }
        return {"op": name_of(type(x)), "graphs": graphs}

    nodes = []
    for node in graph.nodes:
        nodes.append([primitive(node.primitive), *map(operand, node.operands)])
        numbers.update({x: at for at, x in enumerate(node.results, len(numbers))})
    updates = [[operand(target), operand(x)] for target, x in graph.updates.items()]
    return {"nodes": nodes, "outputs": [operand(x) for x in graph.outputs], "updates": updates, "draws": graph.draws}


def decode_graph(
    data: dict[str, Any],
    inputs: Sequence[tuple[TensorType, str]],
    constants: Sequence[Constant],
    number: Callable[[int, Sequence[Value]], Any],
) -> Graph:
    """`number` is also given the values so far, since a size may follow from one of theirs."""
    graph = Graph()
    graph.draws = data["draws"]
    if not 0 <= graph.draws <= _MOST_DRAWS:
        raise ValueError(f"a graph may make up to {_MOST_DRAWS} random draws, but this makes {graph.draws}")
    values: list[Value] = [graph.add_input(*x) for x in (*inputs, *[(NUMBER_TYPES[int], "")] * 2 * graph.draws)]

    def operand(x: Any) -> Any:
        if isinstance(x, dict) and x.keys() & {"value", "constant"}:
            return values[x["value"]] if "value" in x else constants[x["constant"]]
        if isinstance(x, dict) and "graphs" in x:
            return class_named(x["op"])(**{name: subgraph(*part) for name, part in x["graphs"].items()})
        return decode(x, lambda index: number(index, values))

    def subgraph(types: list[Any], inner: dict[str, Any]) -> Graph:
        made = decode_graph(inner, [(operand(type), "") for type in types], constants, number)
        if made.draws or made.updates:
            raise ValueError("a branch or a loop's body can neither draw random numbers nor overwrite its inputs")
        made.verify()
        return made

    for primitive, *operands in data["nodes"]:
        if not isinstance(primitive := operand(primitive), Primitive):
            raise ValueError(f"{primitive!r} is not a primitive")
        values += graph.add(primitive, *map(operand, operands))
    graph.outputs = [operand(x) for x in data["outputs"]]
    graph.updates = {operand(target): operand(x) for target, x in data["updates"]}
    return graph


def encode_structure(structure: TreeSpec) -> Any:
    """A named tuple keeps its name and fields. Any other class of the user's becomes a dict."""
    kind, children = structure.type, [encode_structure(child) for child in structure.children_specs]
    if structure.is_leaf():
        return ["tensor"]
    if kind in PLAIN_TYPES:
        return ["value", encode(structure.value, literal)]
    if hasattr(kind, "_fields"):
        return ["named", children, kind.__name__, list(kind._fields)]
    if issubclass(kind, tuple | list | collections.deque):
        return ["tuple" if issubclass(kind, tuple) else "list", children]
    return ["dict", children, [encode_structure(flatten(key, [])) for key in structure.keys]]


def decode_structure(data: Any) -> TreeSpec:
    kind, *details = data
    if kind == "tensor":
        return LEAF
    if kind == "value":
        return flatten(decode(details[0], int), [])
    children = tuple(map(decode_structure, details[0]))
    if kind == "dict":
        return container_spec(dict, children, [rebuild(decode_structure(key), iter(())) for key in details[1]])
    cls = collections.namedtuple(*details[1:]) if kind == "named" else {"tuple": tuple, "list": list}[kind]
    return container_spec(cls, children)
