"""Switching the recording of gradients on and off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from evenflame._core.modes import modes
from evenflame._core.purity import pure, pure_method
from evenflame._core.scopes import Scope


@pure
def is_grad_enabled() -> bool:
    """Return whether this thread records operators for autograd."""
    return modes.grad


@pure
def is_inference_mode_enabled() -> bool:
    """Return whether this thread is inside `inference_mode`."""
    return modes.inference


@pure_method
class _GradMode(Scope):
    """A context manager that also decorates functions and generators, with or without parentheses."""

    def __new__(cls, mode: Any = True) -> Any:
        if callable(mode):
            return cls()(mode)
        made = super().__new__(cls)
        made._undo = None  # Here, since a subclass may not call `__init__`.
        return made

    def __init__(self, mode: Any = True) -> None:
        self.mode = mode

    def _settings(self) -> tuple[bool, bool]:
        """Whether to record gradients, and whether this is inference."""
        raise NotImplementedError

    def __enter__(self) -> None:
        grad, inference = self._settings()
        self._change(modes.__dict__, {"grad": grad, "inference": inference})

    def _fresh(self) -> _GradMode:
        # One for each call, since several threads may be inside a decorated function.
        return type(self)(self.mode)

    def __call__(self, function: Callable[..., Any]) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._fresh():
                return function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            generator = function(*arguments, **keywords)
            resume, sent = generator.send, None
            while True:
                try:
                    with self._fresh():
                        item = resume(sent)
                except StopIteration as end:
                    return end.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:
                    resume, sent = generator.throw, error

        return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


@pure_method
class no_grad(_GradMode):
    """Record no gradients.

    Example:
        >>> x = ef.ones(2, requires_grad=True)
        >>> with ef.no_grad():
        ...     y = x * 2
        >>> y.requires_grad
        False
    """

    def _settings(self) -> tuple[bool, bool]:
        return False, modes.inference


@pure_method
class enable_grad(_GradMode):
    """Record gradients again, inside `no_grad`."""

    def _settings(self) -> tuple[bool, bool]:
        return not modes.inference, modes.inference


@pure_method
class inference_mode(_GradMode):
    """Record no gradients, even under `enable_grad`. The results are ordinary tensors."""

    def _settings(self) -> tuple[bool, bool]:
        return not self.mode, bool(self.mode)


@pure_method
class set_grad_enabled(_GradMode):
    """Record gradients or not, from now on or for the length of a `with` block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def _settings(self) -> tuple[bool, bool]:
        return self.mode and not modes.inference, modes.inference

    def __enter__(self) -> None:
        if self._undo is None:
            super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Any:
        self.__exit__()
        return super().__call__(function)
