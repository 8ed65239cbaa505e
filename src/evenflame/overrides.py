"""Take over operator calls with `__torch_function__`, and let a function of your own honour it."""

import functools as _functools
from collections.abc import Callable, Iterable
from typing import Any

from evenflame._core import overrides as _overrides
from evenflame._core.modes import modes as _modes
from evenflame._core.operator_object import OperatorProperty as _OperatorProperty
from evenflame._core.overrides import TorchFunctionMode
from evenflame._core.tensor import UNWRAPPED_GETTERS as _UNWRAPPED_GETTERS
from evenflame._core.tensor import Tensor as _Tensor

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "resolve_name",
    "wrap_torch_function",
]


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes every call on unchanged."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Return whether a mode is on, or any of these overrides operators."""
    if _modes.function_modes:
        return True
    return _modes.overrides and any(_overrides.has_override(type(x)) for x in relevant_args)


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    """Return whether a mode is on, or any argument overrides operators."""
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(public_api: Callable[..., Any], relevant_args: Any, *args: Any, **kwargs: Any) -> Any:
    """Hand a call of `public_api` to the innermost mode, or to the `__torch_function__` of `relevant_args`."""
    overriding = _overrides.overriding_arguments(relevant_args)
    result = _overrides.dispatch(public_api, overriding, args, kwargs)
    if result is NotImplemented:
        raise _overrides.declined_error(public_api, overriding)
    return result


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function so that it honours the `__torch_function__` of the arguments that `dispatcher` returns."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @_functools.wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(overridable, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return overridable

    return decorate


def is_tensor_like(inp: Any) -> bool:
    """Return whether this is a tensor, or overrides operators as one could."""
    return isinstance(inp, _Tensor) or hasattr(inp, "__torch_function__")


def _property_of(func: Any) -> _OperatorProperty | None:
    owner = getattr(func, "__self__", None)
    return owner if isinstance(owner, _OperatorProperty) else None


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Return whether a handler's `func` is reached through a tensor. `Tensor.add` and `add` are one object here."""
    return _property_of(func) is not None or getattr(_Tensor, getattr(func, "__name__", ""), None) is func


def resolve_name(f: Callable[..., Any]) -> str | None:
    """Return PyTorch's name for an operator, such as "torch.nn.functional.gelu", or None for anything else."""
    if (owner := _property_of(f)) is not None:
        return f"torch.Tensor.{owner.__name__}.{f.__name__}"
    path = getattr(f, "path", None)
    return path.replace("evenflame", "torch", 1).replace(":", ".") if isinstance(path, str) else None


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """Return the getters whose results `Tensor.__torch_function__` leaves in their own class."""
    return set(_UNWRAPPED_GETTERS)


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return list(_modes.function_modes)


def _get_current_function_mode() -> TorchFunctionMode | None:
    return _modes.function_modes[-1] if _modes.function_modes else None
