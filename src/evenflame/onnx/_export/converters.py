"""The table of converters: `convert(call, *operands)` returns a symbol, or one for each of the first results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from evenflame._compiler.ir.graph import Node, Result, Value, type_of
from evenflame._core.dtypes import dtype as DType
from evenflame._core.primitive import Primitive
from evenflame._core.types import TensorType
from evenflame.onnx._export.writer import Symbol, Writer

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[type[Primitive], Callable[..., Any]] = {}


@dataclass(frozen=True)
class Call:
    writer: Writer
    node: Node
    """At the example's sizes, so only its ranks and dtypes are to be relied on."""
    fields: Any
    """The primitive, with a `Symbol` for each number that varies."""
    symbol_of: Callable[[Value], Symbol]
    is_fixed: Callable[[Value, int], bool]
    """Whether a value has the same size in a dimension for all inputs."""

    @property
    def types(self) -> list[TensorType]:
        return [type_of(x) for x in self.node.operands]

    @property
    def ndim(self) -> int:
        """Of the first operand."""
        return self.types[0].ndim

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return self.node.results[0].type.dtype


def converts(*kinds: type[Primitive]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(kinds, function))
        return function

    return register


def before(value: Any, *kinds: type[Primitive]) -> Any:
    """What a value was made from, by any number of primitives of these kinds."""
    while isinstance(value, Result) and isinstance(value.node.primitive, kinds):
        value = value.node.operands[0]
    return value
