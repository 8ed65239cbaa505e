"""A process-wide choice of what compiled functions do. No stance changes a bit."""

from __future__ import annotations

import contextlib
from typing import Any

_STANCES = (
    *("default", "force_eager", "eager_on_recompile", "fail_on_recompile"),
    *("eager_then_compile", "aot_eager_then_compile"),
)


class set_stance(contextlib.ContextDecorator):
    """Choose what compiled functions do: from now on, inside a `with` block, or in a decorated function.

    Args:
        stance: "force_eager" runs their Python as it is. "eager_on_recompile" does so unless a call can be replayed.
            "fail_on_recompile" raises after a call that needed a new plan. "default" compiles, as do
            "eager_then_compile" and "aot_eager_then_compile", since a first call here costs little more.

    Example:
        >>> with ef.compiler.set_stance("force_eager"):
        ...     ef.compile(ef.compiler.is_compiling)()
        False
    """

    current = "default"

    def __init__(
        self, stance: str = "default", *, skip_guard_eval_unsafe: bool = False, force_backend: Any = None
    ) -> None:
        if stance not in _STANCES:
            raise RuntimeError(f"set_stance: expected one of {_STANCES}, but got {stance!r}.")
        if force_backend is not None:
            raise NotImplementedError("set_stance: force_backend is not built. Give compile the back end.")
        self.stance, self._before = stance, set_stance.current
        set_stance.current = stance

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_stance.current = self._before

    def __call__(self, func: Any) -> Any:
        self.__exit__()  # As a decorator, it holds only during calls.
        return super().__call__(func)

    def _recreate_cm(self) -> set_stance:
        return set_stance(self.stance)
