"""The interpreters that every stack has, autograd and execution, and the chaining of a stack into calls."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from evenflame._core.graph import PrimitiveNode, rebase, record
from evenflame._core.interpreters import Below, Interpreter, Operands, Rank, Stack
from evenflame._core.modes import modes
from evenflame._core.native import native

if TYPE_CHECKING:
    from evenflame._core.execution import Runner
    from evenflame._core.primitive import Primitive
    from evenflame._core.tensor import Tensor


class Autograd(Interpreter):
    """Records a call on the tape, if an operand requires grad."""

    rank = Rank.AUTOGRAD

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        result = below.run(primitive, operands, runner)
        if modes.grad and primitive.differentiable and native.any_requires_grad(operands):
            record(primitive, operands, result if type(result) is tuple else (result,))
        return result

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        if not (modes.grad and primitive.differentiable and native.any_requires_grad(operands)):
            return below.write(primitive, operands, targets, runner)
        node = PrimitiveNode(primitive, operands)  # Before the write, which gives the targets a new history.
        below.write(primitive, operands, targets, runner)
        node.finish(targets)
        for index, target in enumerate(targets):
            rebase(target, node, index)


AUTOGRAD = Autograd()


def _execute(primitive: Primitive, operands: Operands, runner: Runner) -> Any:
    return runner.run(operands)


def execute_write(primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner) -> None:
    for target in targets:
        target._storage.mark_written(target._counter)
    runner.fill(operands, targets)
    for target in targets:
        target._storage.finish_write()


def chained(stack: Stack) -> Below:
    """The functions that take a call through the whole stack."""
    if stack.entry is None:
        below = Below(_execute, execute_write)
        for interpreter in Stack.of((*stack.interpreters, AUTOGRAD)).interpreters:
            if interpreter.rank is Rank.TRANSFORM:
                below.stack = Stack.of(stack.interpreters[: stack.interpreters.index(interpreter)])
            below = Below(partial(interpreter.run, below), partial(interpreter.write, below))
        stack.entry = below
    return stack.entry
