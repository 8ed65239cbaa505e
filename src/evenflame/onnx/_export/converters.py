"""The table of converters: `convert(call, *operands)` returns a symbol, or one for each of the first results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from evenflame._compiler.ir.graph import Graph, Node, Result, Value, type_of
from evenflame._core.dtypes import bfloat16, float16
from evenflame._core.dtypes import dtype as DType
from evenflame._core.primitive import Primitive
from evenflame._core.types import TensorType
from evenflame.onnx._export.writer import Symbol, Writer

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[type[Primitive], Callable[..., Any]] = {}
NOTED: dict[type[Primitive], Callable[[Call], bool]] = {}
"""Whether a call's nodes round otherwise than its primitive, so that the file must note what they stand for."""


@dataclass(frozen=True)
class Call:
    writer: Writer
    node: Node
    """Its sizes may be symbolic. Comparing one is an error, since the file must hold for all: see `known_equal`."""
    symbol_of: Callable[[Value], Symbol]
    inline: Callable[[Graph, Sequence[Symbol]], list[Symbol]]
    """Writes the nodes of a graph that the primitive holds, on these inputs."""

    @property
    def fields(self) -> Any:
        return self.node.primitive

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


def always(call: Call) -> bool:
    return True


def in_16_bits(call: Call) -> bool:
    """A primitive rounds once, where several nodes would each round to 16 bits."""
    return any(x and x.dtype in (float16, bfloat16) for x in call.types)


def converts(*kinds: type[Primitive], noted: Callable[[Call], bool] | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        NOTED.update(dict.fromkeys(kinds, noted) if noted else {})
        CONVERTERS.update(dict.fromkeys(kinds, function))
        return function

    return register


def before(value: Any, *kinds: type[Primitive]) -> Any:
    """What a value was made from, by any number of primitives of these kinds."""
    while isinstance(value, Result) and isinstance(value.node.primitive, kinds):
        value = value.node.operands[0]
    return value
