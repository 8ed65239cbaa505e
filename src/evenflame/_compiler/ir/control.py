"""Nodes at which a graph's course depends on its data: a size that is read from a tensor, a branch and a loop."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, fail, kernel, when
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.ir.interpreter import interpret
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType


class Control(Primitive):
    """No one program of launches can hold it. The executor cuts the graph there."""

    differentiable = False


@kernel
def _require_equal(x: Pointer, expected: Value, out: Pointer) -> None:
    with when(x[0].to(expected.element) != expected):
        fail()
    out[0] = x[0]


@dataclass(frozen=True)
class ReadNumber(Control):
    """Gives the dim `dim` the value of a 0-d tensor. Later nodes may have that dim in their sizes and numbers.

    `number` is its symbol. Where that was replaced by a plain number, the node checks that the tensor holds it.
    """

    dim: str
    number: Any
    has_effect = True
    can_fail = True

    def infer(self, x: TensorType) -> TensorType:
        if x.ndim:
            raise RuntimeError(f"a number cannot be read from {x}.")
        return x.new()

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        message = f"this graph holds only where {self.dim}, which depends on data, is {self.number}."
        plan.launch(_require_equal(x, self.number, out), error=lambda _: RuntimeError(message))


def _check_alike(what: str, these: list[TensorType], those: list[TensorType]) -> None:
    if [(x.dtype, x.shape) for x in these] != [(x.dtype, x.shape) for x in those]:
        raise RuntimeError(f"{what} must have the same shapes and dtypes, but they are {these} and {those}.")


def _types(values: Any) -> list[TensorType]:
    return [x.type for x in values]


def _check_truth(name: str, types: list[TensorType]) -> None:
    if len(types) != 1 or types[0].numel != 1:
        raise RuntimeError(f"{name}: the condition must be one tensor of one element, but is {types}.")


@dataclass(frozen=True)
class Cond(Control):
    """The results of one of two graphs, as the first operand says. Each graph takes all the other operands."""

    if_true: Graph = field(repr=False)
    if_false: Graph = field(repr=False)

    def infer(self, truth: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        _check_truth("cond", [truth])
        for graph in (self.if_true, self.if_false):
            _check_alike("cond: its operands and a branch's inputs", list(operands), _types(graph.inputs))
        _check_alike("cond: the results of its branches", _types(self.if_true.outputs), _types(self.if_false.outputs))
        return tuple(x.type.new() for x in self.if_true.outputs)

    def __call__(self, truth: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(interpret(self.if_true if truth else self.if_false, operands))


@dataclass(frozen=True)
class Loop(Control):
    """While `condition` holds, `body`'s results replace the first operands. Each graph takes all the operands."""

    condition: Graph = field(repr=False)
    body: Graph = field(repr=False)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        carried = list(operands[: len(self.body.outputs)])
        _check_truth("while_loop", _types(self.condition.outputs))
        for graph in (self.condition, self.body):
            _check_alike("while_loop: its operands and its functions' inputs", list(operands), _types(graph.inputs))
        _check_alike("while_loop: the carried values and the body's results", carried, _types(self.body.outputs))
        return tuple(x.new() for x in carried)

    def __call__(self, *operands: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        values, count = list(operands), len(self.body.outputs)
        while interpret(self.condition, values)[0]:
            values[:count] = interpret(self.body, values)
        return tuple(values[:count])


def subgraphs(primitive: Primitive) -> dict[str, Graph]:
    """By the names of their fields."""
    return dict(vars(primitive)) if isinstance(primitive, Cond | Loop) else {}
