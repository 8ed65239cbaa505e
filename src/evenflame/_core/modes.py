"""Settings that belong to the calling thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenflame._core.generator import Generator
    from evenflame._core.primitive import Primitive
    from evenflame._core.tensor import Tensor


class Observer:
    """Told of all that a thread computes: the way in for graph capture, profilers and recorders."""

    def ran(self, primitive: Primitive, operands: tuple[Any, ...], results: tuple[Tensor, ...], wrote: bool) -> None:
        """`wrote` says that the results are existing tensors, which were overwritten."""

    def read(self, tensor: Tensor) -> None:
        """Python is about to see the tensor's values, or its address."""

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        """`next_draw` advanced the generator. A replay must call it too, and pass on what it returns."""

    def used_state(self, generator: Generator) -> None:
        """Python is about to read or set the generator's state."""


class _Modes(threading.local):
    def __init__(self) -> None:
        self.grad = True
        self.inference = False
        self.observers: tuple[Observer, ...] = ()
        self.saved_tensor_hooks: tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]] | None = None
        self.device: Any = None


modes = _Modes()


@contextmanager
def changed_modes(**settings: Any) -> Iterator[None]:
    before = {name: getattr(modes, name) for name in settings}
    vars(modes).update(settings)
    try:
        yield
    finally:
        vars(modes).update(before)
