"""Settings that belong to the calling thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenflame._core.execution import Runner
    from evenflame._core.generator import Generator
    from evenflame._core.primitive import Primitive
    from evenflame._core.storage import Storage
    from evenflame._core.tensor import Tensor


class Observer:
    """Told of all that a thread computes: the way in for graph capture, profilers and recorders."""

    needs_values = False
    """Whether it reads every result, so that compiled functions must run eagerly."""

    def ran(self, primitive: Primitive, operands: tuple[Any, ...], results: tuple[Tensor, ...], wrote: bool) -> None:
        """`wrote` says that the results are existing tensors, which were overwritten."""

    def will_write(self, targets: Sequence[Tensor]) -> None:
        """A primitive is about to overwrite these tensors."""

    def ran_graph(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        """A whole graph ran, such as an exported program, with no call for each of its primitives."""

    def read(self, tensor: Tensor) -> None:
        """Python is about to see the tensor's values, or its address."""

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        """`next_draw` advanced the generator. A replay must call it too, and pass on what it returns."""

    def used_state(self, generator: Generator) -> None:
        """Python is about to read or set the generator's state."""


class Deferral:
    """Takes a thread's calls in place of their runners, to run them later and together."""

    def run(self, runner: Runner, operands: Sequence[Any]) -> Any:
        """As `runner.run`, but the results may get their memory only when it is asked for."""
        raise NotImplementedError

    def fill(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        """As `runner.fill`."""
        raise NotImplementedError

    def settle(self, storage: Storage) -> None:
        """Finish whatever is still to read or write a storage, whose bytes Python is about to reach."""
        raise NotImplementedError

    def finish(self) -> None:
        """Run all that is waiting, because calls that are not deferred follow."""
        raise NotImplementedError("this step cannot be frozen into a graph.")

    def for_backward(self) -> Callable[[], AbstractContextManager[Any]] | None:
        """What a backward pass enters when it reaches a node that is being made now."""
        return None


class _Modes(threading.local):
    def __init__(self) -> None:
        self.grad = True
        self.inference = False
        self.observers: tuple[Observer, ...] = ()
        self.deferral: Deferral | None = None
        self.saved_tensor_hooks: tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]] | None = None
        self.device: Any = None
        self.autocast: Any = None
        """The dtype that products are cast to, if any."""
        self.detect_anomaly = False
        self.overrides = True
        """Whether operators call `__torch_function__`."""
        self.after_backward: list[Callable[[], Any]] | None = None
        """What to call when the running backward pass has finished, or None outside one."""


modes = _Modes()


class changed_modes:
    """A context with other settings. A generator would cost as much as two operators."""

    __slots__ = ("settings", "before")

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def __enter__(self) -> None:
        current = modes.__dict__
        self.before = {name: current[name] for name in self.settings}
        current.update(self.settings)

    def __exit__(self, *exception: object) -> None:
        modes.__dict__.update(self.before)
