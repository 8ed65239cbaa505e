"""Let a function of your own honour `__torch_function__`."""

from collections.abc import Callable, Iterable
from typing import Any

from evenflame._core import overrides as _overrides
from evenflame._core.modes import modes as _modes
from evenflame._core.tensor import Tensor as _Tensor

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Return whether any of these overrides operators."""
    return _modes.overrides and any(_overrides.has_override(type(x)) for x in relevant_args)


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    """Return whether any argument overrides operators."""
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(public_api: Callable[..., Any], relevant_args: Any, *args: Any, **kwargs: Any) -> Any:
    """Hand a call of `public_api` to the `__torch_function__` of `relevant_args`."""
    return _overrides.dispatch(public_api, [x for x in relevant_args if has_torch_function([x])], args, kwargs)


def is_tensor_like(inp: Any) -> bool:
    """Return whether this is a tensor, or overrides operators as one could."""
    return isinstance(inp, _Tensor) or hasattr(inp, "__torch_function__")
