"""Settings that belong to the calling thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from evenflame._core.interpreters import EMPTY, Interpreter, Stack
from evenflame._core.scopes import Scope

if TYPE_CHECKING:
    from evenflame._core.engine import BackwardPass
    from evenflame._core.tensor import Tensor


class _Modes(threading.local):
    def __init__(self) -> None:
        self.grad = True
        self.inference = False
        self.stack: Stack = EMPTY
        self.saved_tensor_hooks: tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]] | None = None
        self.saved_tensor_hooks_refusal: str | None = None
        """Why such hooks may not be set now, if they may not."""
        self.function_modes: tuple[Any, ...] = ()
        """The `TorchFunctionMode`s that have been entered, innermost last."""
        self.device: Any = None
        """The default device inside the operator that a `with device(...)` block is passing on, if any."""
        self.autocast: Any = None
        """The dtype that products are cast to, if any."""
        self.autocast_keeps_weights = True
        self.profiler: Any = None
        """The timeline that operators and backward passes report to, if any."""
        self.module_tracer: Any = None
        """What takes the calls of modules while `fx` traces."""
        self.detect_anomaly = False
        self.overrides = True
        """Whether operators call the `__torch_function__` of their arguments."""
        self.backward_pass: BackwardPass | None = None
        self.after_backward: list[Callable[[], Any]] | None = None
        """What to call when the running backward pass has finished, or None outside one."""
        self.final_callbacks: list[Callable[[], Any]] | None = None
        """That same list while it is being called, so that one callback can queue another."""


modes = _Modes()


class changed_modes(Scope):
    """A context with other settings."""

    __slots__ = ("settings",)

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self._undo = None

    def __enter__(self) -> None:
        self._change(modes.__dict__, self.settings)


def interpreting(interpreter: Interpreter, **settings: Any) -> changed_modes:
    """A context in which this thread's calls pass through one more interpreter."""
    return changed_modes(stack=modes.stack.plus(interpreter), **settings)


def bypassing(*kinds: type[Interpreter], **settings: Any) -> changed_modes:
    """A context whose calls are hidden from the interpreters of some kinds."""
    return changed_modes(stack=modes.stack.without(*kinds), **settings)
