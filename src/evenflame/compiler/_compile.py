"""`evenflame.compile`, which reads its arguments and hands the chosen back end down to the compiler."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from evenflame._backends.choice import backend_for
from evenflame._compiler.jit.compiled import Compiled, OptimizedModule
from evenflame._compiler.runtime.backends import NATIVE, BackendFactory
from evenflame._core.purity import pure_method
from evenflame.nn.modules.module import Module

_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _factory_for(choice: Any) -> BackendFactory | None:
    """A bad choice is refused here, at once, and not at the first call."""
    if backend_for(choice) is None:
        return None
    from evenflame._backends.partitioner import graph_pass

    return functools.partial(graph_pass, choice)


def compiled_for(function: Callable[..., Any], backend: Any, fullgraph: bool) -> Compiled:
    return Compiled(function, _factory_for(backend), fullgraph)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = NATIVE,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    static: bool = False,
) -> Any:
    """Return a module or function that gives the same bits as `model`, sooner. It also serves as a decorator.

    With `fullgraph`, needing a tensor's values in the middle of a call is an error. `mode` changes nothing: kernels
    are chosen by rule and not by timing.

    With `static`, the Python runs only when the arguments' structure, types or plain values, the modules' mode or the
    grad mode are new, as under `jax.jit`. So its side effects happen only then, and other Python state is frozen.
    Tensors stay live: changed weights are seen, and tensors inside argument objects are read and written on each call.

    Args:
        model: a module or function.
        dynamic: whether the first call also makes the plan that other sizes share, or leaves that to the second size.
            By default it does for a model that is given token ids.
        backend: the name of a foreign engine, or a `Backend` or `Partitioner`. Its results are outside the promise.
        disable: return `model` as it is.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> fast = ef.compile(model)
        >>> ef.equal(fast(x), model(x))
        True
    """
    if mode not in _MODES:
        raise RuntimeError(f"compile: unrecognized mode={mode!r}. Choose from: {', '.join(_MODES[1:])}.")
    if options:
        raise NotImplementedError(f"compile: there are no options, but got {', '.join(map(str, options))}.")
    factory = _factory_for(backend)
    if model is None:
        return functools.partial(
            compile, fullgraph=fullgraph, dynamic=dynamic, backend=backend, disable=disable, static=static
        )
    if not callable(model):
        raise RuntimeError(f"compile: expected a module or a function, but got {type(model).__name__}.")
    if disable:
        return model
    if isinstance(model, Module):
        return OptimizedModule(
            model._orig_mod if isinstance(model, OptimizedModule) else model, factory, fullgraph, static, dynamic
        )
    compiled = Compiled(model, factory, fullgraph, static, dynamic)

    # A true function, so that it binds as a method does.
    @functools.wraps(model, updated=())
    @pure_method
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiled(*args, **kwargs)

    vars(call)["_compiled"] = compiled
    return call
