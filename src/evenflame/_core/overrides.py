"""`__torch_function__`. Operators start to look for it when the first tensor of a subclass that has it is made."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any

from evenflame._core.interception import intercept
from evenflame._core.methods import Methods
from evenflame._core.modes import modes
from evenflame._core.operators import ops

_NEVER_OVERRIDDEN = frozenset(("as_subclass", "is_tensor", "tensor", "as_tensor", "__reduce_ex__", "__deepcopy__"))

_namespaces: list[Mapping[str, Any]] = [vars(ops), vars(Methods)]
"""Where the overridable functions are. Higher layers add theirs with `make_overridable`."""
_classes: set[type] = set()
_intercepted: set[FunctionType] = set()
_lock = threading.Lock()


class DisableTorchFunctionSubclass:
    """In this block, operators treat tensors of subclasses as plain ones."""

    def __enter__(self) -> None:
        self._before, modes.overrides = modes.overrides, False

    def __exit__(self, *exception: object) -> None:
        modes.overrides = self._before


def disabled_torch_function(func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """The `__torch_function__` of a subclass whose results are plain tensors."""
    with DisableTorchFunctionSubclass():
        return func(*args, **kwargs or {})


def has_override(cls: type) -> bool:
    handler = getattr(cls, "__torch_function__", disabled_torch_function)
    return handler is not disabled_torch_function and Methods not in cls.__bases__


def watch(cls: type) -> None:
    """An instance of `cls` is being made."""
    if cls not in _classes and has_override(cls):
        _classes.add(cls)
        _intercept_all()


def make_overridable(namespace: Mapping[str, Any]) -> None:
    _namespaces.append(namespace)
    if _classes:
        _intercept_all()


def _intercept_all() -> None:
    with _lock:
        for namespace in _namespaces:
            for name, function in list(namespace.items()):
                is_private = name.startswith("_") and not name.endswith("__")
                if is_private or name in _NEVER_OVERRIDDEN or not isinstance(function, FunctionType):
                    continue
                if function not in _intercepted:
                    _intercepted.add(function)
                    function.__name__ = name if name.endswith("__") else function.__name__
                    intercept(function, _route)


def _overriding(values: Iterable[Any]) -> list[Any]:
    found = []
    for x in values:
        if (kind := type(x)) in _classes:
            found.append(x)
        elif kind is list or kind is tuple:
            found += [item for item in x if type(item) in _classes]
    return found


def _route(function: Any, proceed: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if modes.overrides and (found := _overriding((*arguments, *keywords.values()) if keywords else arguments)):
        return dispatch(function, found, arguments, keywords)
    return proceed(*arguments, **keywords)


def dispatch(function: Any, overriding: Iterable[Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Offer a call to each class among `overriding`: subclasses before their bases, and otherwise from the left."""
    order: list[Any] = []
    for x in overriding:
        if type(x) not in map(type, order):
            order.insert(next((at for at, other in enumerate(order) if isinstance(x, type(other))), len(order)), x)
    types = tuple(map(type, order))
    for x in order:
        if (result := x.__torch_function__(function, types, arguments, keywords)) is not NotImplemented:
            return result
    if function.__name__.endswith("__"):
        return NotImplemented
    raise TypeError(f"no implementation found for '{function.__name__}' on the types {list(types)}.")


def as_class(result: Any, cls: type) -> Any:
    """`result`, with the tensors in it made instances of `cls`."""
    if isinstance(result, Methods):
        return result if isinstance(result, cls) else result.as_subclass(cls)  # type: ignore[attr-defined]
    if isinstance(result, (tuple, list)) and any(isinstance(x, Methods) for x in result):
        return getattr(type(result), "_make", type(result))([as_class(x, cls) for x in result])
    return result
