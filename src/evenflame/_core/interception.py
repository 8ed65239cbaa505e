"""Put a check in front of a function that is already in use, so that programs which never need it pay nothing.

The function object stays the same, since callers hold it and handlers compare it. Only its code is exchanged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

Handler = Callable[[Callable[..., Any], Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""`handler(function, proceed, arguments, keywords)`, where `proceed` is the function as it was."""

_MARK = "handler"


@functools.cache
def _forwarder(free_variables: int) -> CodeType:
    """Code that passes its arguments to the constant `_MARK`. It must fit the closure of the function it joins."""
    names = [f"_{index}" for index in range(free_variables)]
    source = (
        f"def outer({', '.join(names)}):\n"
        f"  def forward(*arguments, **keywords):\n"
        f"    {'nonlocal ' + ', '.join(names) if names else 'pass'}\n"
        f"    handler = {_MARK!r}\n"
        f"    return handler(arguments, keywords)\n"
        f"  return forward"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, "<intercepted>", "exec"), scope)
    return scope["outer"](*names).__code__


def intercept(function: Any, handler: Handler) -> None:
    """From now on, `handler` takes every call of `function`."""
    code = function.__code__
    proceed = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    proceed.__kwdefaults__, proceed.__qualname__ = function.__kwdefaults__, function.__qualname__
    proceed.__annotations__ = function.__annotations__
    vars(function).setdefault("__wrapped__", proceed)
    forwarder, bound = _forwarder(len(code.co_freevars)), functools.partial(handler, function, proceed)
    constants = tuple(bound if constant == _MARK else constant for constant in forwarder.co_consts)
    function.__code__ = forwarder.replace(co_consts=constants, co_name=code.co_name)
