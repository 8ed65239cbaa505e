"""Declarations that let `compile` skip a function's Python. Code without one is analysed, as the user's code is."""

from __future__ import annotations

import enum
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Purity(enum.Enum):
    PURE = enum.auto()
    PURE_METHOD = enum.auto()
    IMPURE = enum.auto()


declarations: dict[CodeType, Purity] = {}


def _declare(function: _Function, purity: Purity) -> _Function:
    """A class declares all the functions and properties in its body."""
    if isinstance(function, type):
        for member in vars(function).values():
            inner = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if type(inner) is FunctionType:
                _declare(inner, purity)
        return function
    code = getattr(function, "__code__", None)
    if code is not None and declarations.get(code) is not Purity.IMPURE:
        _declare_code(code, purity)
    return function


def _declare_code(code: CodeType, purity: Purity) -> None:
    declarations[code] = purity
    for nested in code.co_consts if purity is Purity.PURE_METHOD else ():
        if isinstance(nested, CodeType):
            _declare_code(nested, purity)


def pure(function: _Function) -> _Function:
    """Declare that a function, with all of evenflame that it calls, depends only on its arguments and the thread's
    modes, and has no effect but through primitives. Every operator is declared so, unless it is `impure`.
    """
    return _declare(function, Purity.PURE)


def pure_method(function: _Function) -> _Function:
    """As `pure`, for a method that also reads the attributes that it names. What it calls must answer for itself."""
    return _declare(function, Purity.PURE_METHOD)


def impure(function: _Function) -> _Function:
    """Declare that a function reads or changes state that no guard watches, whoever calls it."""
    return _declare(function, Purity.IMPURE)
