"""Custom operators. One written in Python runs as that Python; what serves only PyTorch's compiler is dropped."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame.compat._overlay.ops import Operator, _named

__all__ = ["Library", "custom_op", "define", "impl", "register_autograd", "register_fake", "register_kernel"]


def custom_op(name: str, fn: Any = None, /, *, mutates_args: Any, device_types: Any = None, **hints: Any) -> Any:
    def define(function: Callable[..., Any]) -> Operator:
        _named(name).register_kernel(device_types, function)
        return _named(name)

    return define(fn) if fn else define


def define(qualname: str, schema: str, **hints: Any) -> None:
    _named(qualname)


def register_kernel(op: str | Operator, device_types: Any, func: Any = None, /, *, lib: Any = None) -> Any:
    return _named(op).register_kernel(device_types, func)


impl = register_kernel


def register_fake(op: str | Operator, func: Any = None, /, **hints: Any) -> Any:
    return _named(op).register_fake(func)


def register_autograd(op: str | Operator, backward: Any, /, *, setup_context: Any = None, lib: Any = None) -> None:
    _named(op).register_autograd(backward, setup_context=setup_context)


class Library:
    """The older way to define operators."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns, self.dispatch_key = ns, dispatch_key

    def define(self, schema: str, **hints: Any) -> str:
        name = schema.partition("(")[0]
        _named(f"{self.ns}::{name}")
        return name

    def impl(self, op_name: str | Operator, fn: Any, dispatch_key: str = "", **hints: Any) -> None:
        name = f"{self.ns}::{op_name}" if isinstance(op_name, str) and "::" not in op_name else op_name
        register_kernel(name, dispatch_key or self.dispatch_key or None, fn)
