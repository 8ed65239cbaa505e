"""`__torch_function__`: a thread's stack of modes, and arguments whose classes take over an operator's call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from evenflame._core.methods import Methods
from evenflame._core.mode_blocks import enter_mode, leave_mode
from evenflame._core.modes import changed_modes, modes


class TorchFunctionMode:
    """Take every operator call that this thread makes inside a `with` block, factories included.

    Define `__torch_function__(self, func, types, args=(), kwargs=None)`. The mode is off while that runs, so calling
    `func` goes on to the modes that were entered earlier, then to subclasses, and then to the operator itself.

    Example:
        >>> class Names(ef.overrides.TorchFunctionMode):
        ...     def __torch_function__(self, func, types, args=(), kwargs=None):
        ...         print(func.__name__)
        ...         return func(*args, **(kwargs or {}))
        >>> with Names():
        ...     total = ef.ones(2).sum()
        ones
        sum
    """

    __module__ = "evenflame.overrides"
    _manager: object = None
    """The object whose `with` block entered the mode, if that is not the mode itself."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__.")

    def __enter__(self) -> Self:
        enter_mode(self)
        return self

    __exit__ = leave_mode


class DisableTorchFunctionSubclass(changed_modes):
    """In this block, operators treat tensors of subclasses as plain ones."""

    def __init__(self) -> None:
        super().__init__(overrides=False)


class DisableTorchFunction(changed_modes):
    """In this block, operators call no `__torch_function__`, of a subclass or of a mode."""

    def __init__(self) -> None:
        super().__init__(overrides=False, function_modes=())


def disabled_torch_function(func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """The `__torch_function__` of a subclass whose results are plain tensors."""
    before = modes.overrides
    try:
        modes.overrides = False
        return func(*args, **kwargs or {})
    finally:
        modes.overrides = before


def has_override(cls: type) -> bool:
    handler = getattr(cls, "__torch_function__", disabled_torch_function)
    is_tensor_itself = Methods in cls.__bases__
    # The handler of a real PyTorch's tensor switches off PyTorch's overrides, not ours, and so would be called forever.
    is_pytorchs = any(base.__module__ == "torch._C" for base in cls.__mro__)
    return handler is not disabled_torch_function and not is_tensor_itself and not is_pytorchs


def refuse_torch_dispatch(cls: type) -> None:
    """Passing over the hook would compute something other than what its author meant."""
    if hasattr(cls, "__torch_dispatch__") and issubclass(cls, Methods):
        raise NotImplementedError(
            f"{cls.__qualname__} defines __torch_dispatch__, which evenflame cannot call: it has no ATen operators. "
            "Use __torch_function__ or a TorchFunctionMode."
        )


def _candidates(values: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    """The same places that `operator_entry` looks in."""
    for x in values:
        if type(x) is slice:
            x = x.start, x.stop, x.step
        if not (type(x) is list or isinstance(x, tuple)):
            yield x
        elif depth < 2:
            yield from _candidates(x, depth + 1)


def overriding_arguments(values: Iterable[Any]) -> list[Any]:
    """One argument of each class that overrides operators: subclasses before their bases, otherwise from the left."""
    found: list[Any] = []
    seen = {int, float, bool, str, type(None)}
    for x in _candidates(values):
        if (kind := type(x)) in seen:
            continue
        seen.add(kind)
        refuse_torch_dispatch(kind)
        if modes.overrides and has_override(kind):
            first_base = next((at for at, other in enumerate(found) if isinstance(x, type(other))), len(found))
            found.insert(first_base, x)
    return found


def any_is_sparse(values: Iterable[Any]) -> bool:
    return any(hasattr(type(x), "_has_sparse_rules") for x in _candidates(values))


def dispatch(function: Any, overriding: Sequence[Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Offer a call to the innermost mode, and then to each of `overriding`. NotImplemented if all decline it."""
    types = tuple(map(type, overriding))
    if stack := modes.function_modes:
        try:
            modes.function_modes = stack[:-1]
            result = stack[-1].__torch_function__(function, types, arguments, keywords)
        finally:
            modes.function_modes = stack
        if result is not NotImplemented:
            return result
    for x in overriding:
        if (result := x.__torch_function__(function, types, arguments, keywords)) is not NotImplemented:
            return result
    return NotImplemented


def declined_error(function: Any, overriding: Sequence[Any]) -> TypeError:
    handlers = [type(x) for x in (*modes.function_modes[-1:], *overriding)]
    return TypeError(
        f"no implementation found for '{function.__name__}' on the types that implement __torch_function__: {handlers}."
    )


def as_class(result: Any, cls: type) -> Any:
    """`result`, with the tensors in it made instances of `cls`."""
    if isinstance(result, Methods):
        return result if isinstance(result, cls) else result.as_subclass(cls)  # type: ignore[attr-defined]
    if isinstance(result, (tuple, list)) and any(isinstance(x, Methods) for x in result):
        return getattr(type(result), "_make", type(result))([as_class(x, cls) for x in result])
    return result
