"""Compile models, see what that did, and bundle them for C."""

from collections.abc import Callable as _Callable
from typing import Any as _Any
from typing import TypeVar as _TypeVar

from evenflame._backends.choice import list_backends
from evenflame._compiler.export.bundle import bundle
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.jit.compiled import OptimizedModule, disable, reset
from evenflame._compiler.jit.explanation import Explanation, explain
from evenflame._compiler.jit.session import GraphBreakError
from evenflame._compiler.jit.session import Session as _Session
from evenflame._compiler.jit.stance import set_stance
from evenflame._compiler.runtime.profiler import profile
from evenflame._core.modes import modes as _modes
from evenflame._core.purity import pure as _pure
from evenflame.compiler._compile import compile

__all__ = [
    "Explanation",
    "Graph",
    "GraphBreakError",
    "OptimizedModule",
    "allow_in_graph",
    "assume_constant_result",
    "bundle",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "explain",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "list_backends",
    "nested_compile_region",
    "profile",
    "reset",
    "set_stance",
]

_Function = _TypeVar("_Function", bound=_Callable[..., _Any])


@_pure
def is_compiling() -> bool:
    """Return whether this thread is inside a compiled call or an export.

    Example:
        >>> ef.compiler.is_compiling(), ef.compile(lambda: ef.compiler.is_compiling())()
        (False, True)
    """
    return _modes.stack.tracer is not None


@_pure
def is_exporting() -> bool:
    """Return whether this thread is inside an export."""
    return is_compiling() and not isinstance(_modes.stack.tracer, _Session)


def is_dynamo_compiling() -> bool:
    """Return False: Python is run, never translated."""
    return False


def allow_in_graph(fn: _Function) -> _Function:
    """Return `fn`: every function is allowed."""
    return fn


def assume_constant_result(fn: _Function) -> _Function:
    """Return `fn`, whose result compiled code takes as it comes."""
    return fn


def nested_compile_region(fn: _Any = None, options: _Any = None) -> _Any:
    """Return `fn`, or a decorator that does. It is a hint to save time in compiling, and kernels are shared anyway."""
    return allow_in_graph if fn is None else fn


def cudagraph_mark_step_begin() -> None:
    """Do nothing: a compiled call never overwrites the results of the one before."""
