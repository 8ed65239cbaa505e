"""Functions that become one node instead of being traced through, such as `len` and `math.sqrt`.

They have no `__torch_function__`, so for the length of a trace their global names are bound to wrappers. Without a
traced argument a wrapper calls the function, so other threads notice nothing.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Container
from contextlib import ExitStack
from typing import Any, TypeVar

from evenflame._core.modes import modes
from evenflame.fx.proxy import TracerBase, tracer_among

_Wrapped = TypeVar("_Wrapped", bound=str | Callable[..., Any])

_MISSING = object()
_wrapped_names: dict[tuple[int, str], dict[str, Any]] = {}


def wrap(fn_or_name: _Wrapped) -> _Wrapped:
    """Make the calls of a global function, from the module that calls this, single nodes that are not traced through.

    Use it at a module's top level, as a decorator or with a name: `fx.wrap("len")`.
    """
    name = fn_or_name if isinstance(fn_or_name, str) else getattr(fn_or_name, "__name__", None)
    if name is None:
        raise RuntimeError(f"wrap: expected a function or its name, but got {type(fn_or_name).__name__}.")
    caller = sys._getframe(1)
    if caller.f_code.co_name != "<module>":
        raise NotImplementedError("wrap must be called at the top level of a module.")
    _wrapped_names[id(caller.f_globals), name] = caller.f_globals
    return fn_or_name


def _recording(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def recorded(*args: Any, **kwargs: Any) -> Any:
        tracer: TracerBase | None = tracer_among((args, kwargs))
        if tracer is None and (running := modes.module_tracer) is not None and running.has_parameters((args, kwargs)):
            tracer = running.tracer
        if tracer is None:
            return function(*args, **kwargs)
        result = tracer.create_proxy("call_function", function, args, kwargs)
        result.node.meta["is_wrapped"] = True
        return result

    vars(recorded)["_records_for_fx"] = True
    return recorded


class _Patcher(ExitStack):
    """Puts back what it has replaced when its block ends."""

    def __init__(self) -> None:
        super().__init__()
        self.searched: set[int] = set()

    def wrap_global(self, names: dict[str, Any], name: str) -> None:
        before = names.get(name, _MISSING)
        function = getattr(builtins, name, None) if before is _MISSING else before
        if function is None or hasattr(function, "_records_for_fx"):
            return
        self.callback(
            functools.partial(names.pop, name) if before is _MISSING else lambda: names.update({name: before})
        )
        names[name] = _recording(function)

    def patch_method(self, cls: type, name: str, new_fn: Callable[..., Any], deduplicate: bool = True) -> None:
        """For libraries whose tracers write their own `trace`, as PyTorch Geometric's does."""
        if name in vars(cls):
            self.callback(setattr, cls, name, vars(cls)[name])
        else:
            self.callback(delattr, cls, name)
        setattr(cls, name, new_fn)


def _patch_wrapped_functions(patcher: _Patcher) -> None:
    for (_, name), names in list(_wrapped_names.items()):
        patcher.wrap_global(names, name)


def _autowrap_check(patcher: _Patcher, frame_dict: dict[str, Any], function_ids: Container[int]) -> None:
    """Wrap whichever of a module's global names are bound to one of these functions."""
    if id(frame_dict) not in patcher.searched:
        patcher.searched.add(id(frame_dict))
        for name, value in list(frame_dict.items()):
            if id(value) in function_ids and not name.startswith("_") and callable(value):
                patcher.wrap_global(frame_dict, name)
