"""An ONNX graph as we hold it: checked, in running order, and with its functions inlined."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evenflame._codegen.forking import cached_property
from evenflame._core.dtypes import dtype as DType
from evenflame.onnx._known import Known


class ValueInfo(NamedTuple):
    """What a model declares of an input, an output or a constant."""

    name: str
    dtype: DType | None
    """None for a sequence, or an element type that evenflame lacks."""
    shape: tuple[int | str | None, ...] | None
    """A size is a number, a symbol, or None where it is open. The shape is None where the rank is."""

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype._name if self.dtype else '?'}[{sizes}]"


@dataclass(frozen=True)
class ModelMetadata:
    """What a file says about itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Header:
    """All that is kept of a file, apart from its graph."""

    ir_version: int
    opsets: Mapping[str, int]
    metadata: ModelMetadata
    types: Mapping[str, str]
    """Of the inputs and outputs, as the standard spells them: "tensor(float)"."""


@dataclass(frozen=True)
class Translation:
    """An ONNX operator as a function: inputs are its positional parameters, and attributes its keywords."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    attributes: frozenset[str]
    takes_any_attribute: bool
    reads: tuple[int, ...]
    """The inputs whose values it needs, which reach it as `Known`."""
    eager: bool
    """It runs between compiled stages: its results' shapes depend on data, or they are not tensors."""
    random: bool
    accepts: Callable[[Any], bool] | None
    """Given a NodeProto, whether to use this rather than the standard's definition of the operator by others."""
    extension: Extension | None = None


@dataclass(frozen=True)
class Extension:
    """What a node must look like, for an operator that the standard does not describe."""

    required_inputs: tuple[int, ...]
    most_inputs: int | None
    most_outputs: int
    required_attributes: frozenset[str]
    only: Mapping[str, Any]
    """The attributes of which one value is built, with that value."""


@dataclass(frozen=True, eq=False)
class Definition:
    """An attribute like a graph, which is made when its inputs' dtypes and shapes are known."""

    graph_for: Callable[[Any], Graph]


@dataclass(eq=False)
class Node:
    """It never changes. A frozen dataclass would be twice as slow to make."""

    op: str
    inputs: tuple[str, ...]
    """An empty name is an optional value that is left out."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    translation: Translation | None
    name: str = ""
    refusal: str = ""
    """Why there is no translation."""
    source: Any = None
    """Then also the NodeProto, for a fallback to run."""
    subgraphs: dict[str, Graph] = field(init=False)
    uses: tuple[str, ...] = field(init=False)
    """The inputs, and what subgraphs take from the enclosing graphs."""

    def __post_init__(self) -> None:
        self.subgraphs, uses = {}, dict.fromkeys(filter(None, self.inputs))
        for name, value in self.attributes.items():
            if isinstance(value, Graph):
                self.subgraphs[name] = value
                uses |= dict.fromkeys(filter(None, value.captures))
        self.uses = tuple(uses)

    @cached_property
    def signature(self) -> Hashable:
        """Equal for nodes that give equal results from equal inputs."""
        attributes = tuple((name, _hashable(value)) for name, value in sorted(self.attributes.items()))
        return self.op, attributes, tuple(map(bool, self.outputs))

    def __str__(self) -> str:
        return f"the {self.op} node {self.name or next(iter(self.outputs), '')!r}"


def _hashable(value: Any) -> Hashable:
    if isinstance(value, Known):
        return value.key
    return repr(value) if isinstance(value, (int, float, str, tuple)) else id(value)


@dataclass(eq=False)
class Graph:
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    nodes: list[Node]
    constants: dict[str, Any] = field(default_factory=dict)
    """Tensors, or TensorProtos where we lack the element type. One that is also an input is a default."""
    is_ours: bool = False
    """Whether we exported it. Then a formula is the model's own, and must not become a kernel that rounds otherwise."""

    @cached_property
    def captures(self) -> tuple[str, ...]:
        defined = {*self.constants, *(x.name for x in self.inputs), *(x for node in self.nodes for x in node.outputs)}
        used = (*(name for node in self.nodes for name in node.uses), *(x.name for x in self.outputs))
        return tuple(dict.fromkeys(name for name in used if name not in defined))

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for graph in node.subgraphs.values():
                yield from graph.all_nodes()
