"""Work that autograd and observers must not see."""

from evenflame._core.interpreters import EMPTY, Observer, Transform
from evenflame._core.modes import modes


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
