"""Work that autograd and observers must not see."""

from collections.abc import Sequence
from typing import Any

from evenflame._core.execution import runner_for, runners
from evenflame._core.interpreters import EMPTY, Observer, Transform
from evenflame._core.modes import modes
from evenflame._core.primitive import Primitive, View
from evenflame._core.tensor import Tensor


class unrecorded:
    """Hides the work on local pieces from autograd and observers, which see the whole call."""

    __slots__ = ("before",)

    def __enter__(self) -> None:
        self.before = modes.grad, modes.stack
        modes.grad = False
        if modes.stack is not EMPTY:
            modes.stack = modes.stack.without(Observer, Transform)

    def __exit__(self, *exception: object) -> None:
        modes.grad, modes.stack = self.before


def run_unrecorded(primitive: Primitive, operands: Sequence[Any]) -> Any:
    """One primitive's call on plain tensors under `unrecorded`, at a third of that context's cost."""
    if modes.stack is EMPTY and not isinstance(primitive, View):
        # Once a call has recurred, generated code makes it.
        settings = modes.__dict__
        grad, settings["grad"] = settings["grad"], False
        try:
            return primitive(*operands)
        finally:
            settings["grad"] = grad
    key = primitive, *[x._type if isinstance(x, Tensor) else type(x) for x in operands]
    return (runners.get(key) or runner_for(key)).run(operands)
