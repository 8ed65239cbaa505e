"""Kernels whose sizes are all run-time numbers, so that one program serves every call and nothing is planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from evenflame._codegen.buffers import Argument, Buffer, Number
from evenflame._codegen.forking import cached_property
from evenflame._codegen.kernel import KernelCall
from evenflame._codegen.plan import Plan
from evenflame._codegen.program import Program
from evenflame._codegen.scalars import I64, Scalar
from evenflame._codegen.targets import Target, host_target
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.native import native
from evenflame._core.tensor import Tensor

BYTES_WORTH_THREADS = 1 << 18
"""A call that writes more repays a plan, which shares it among threads."""
_CYCLES_OF_A_SHARED_TASK = 1 << 18


class Bypass:
    is_allowed = True
    """Not while kernels are warmed: a larger or a recurring call will need the plans that a small one does without."""


def are_unwatched(tensors: Sequence[Tensor] = ()) -> bool:
    """Whether a call that computes a new tensor from these may bypass the dispatch point."""
    return modes.stack is EMPTY and Bypass.is_allowed and not (modes.grad and native.any_requires_grad(tuple(tensors)))


class Unplanned:
    """A kernel that takes pointers to `elements` and then `numbers`: their types, or how many integers there are.

    Threads share its `tasks` if it has several.
    """

    instances: ClassVar[list[Unplanned]] = []

    def __init__(
        self, kernel: Callable[..., KernelCall], *elements: Scalar, numbers: int | Sequence[Scalar], tasks: int = 1
    ) -> None:
        self._kernel, self._elements, self._tasks = kernel, elements, tasks
        self._numbers = [I64] * numbers if isinstance(numbers, int) else numbers
        self.instances.append(self)

    def plan(self, target: Target) -> Plan:
        plan = Plan(target)
        pointers = [Buffer(Argument(at), element, (), ()) for at, element in enumerate(self._elements)]
        numbers = [Number(Argument(at), element) for at, element in enumerate(self._numbers, len(pointers))]
        cost = _CYCLES_OF_A_SHARED_TASK if self._tasks > 1 else 0
        plan.launch(self._kernel(*pointers, *numbers), tasks=self._tasks, cost=cost)
        return plan

    @cached_property
    def _program(self) -> Program:
        return Program(self.plan(host_target()), len(self._elements) + len(self._numbers))

    def __call__(self, *addresses_and_numbers: float) -> None:
        self._program.run_on(addresses_and_numbers)
