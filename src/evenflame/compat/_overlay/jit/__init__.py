"""TorchScript's decorators. Code stays Python, and gives the results that it gives without them."""

import builtins
import types
import typing
from typing import Any, Final, NamedTuple, NoReturn

__all__ = ["Final", "annotate", "export", "ignore", "is_scripting", "is_tracing", "script", "trace", "unused"]


def script(obj: Any, *arguments: Any, **keywords: Any) -> Any:
    """Return the function, class or module as it is."""
    return obj


def trace(func: Any, *arguments: Any, **keywords: Any) -> Any:
    """Return the function or module as it is, so it also follows branches that the example did not take."""
    return func


trace_module = export = unused = interface = freeze = optimize_for_inference = script
script_if_tracing = _script_if_tracing = _overload = _overload_method = script


def ignore(drop: Any = False, **keywords: Any) -> Any:
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


is_tracing = is_scripting


def save(*arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError("evenflame lacks TorchScript files. Use export.save, onnx.export or a state dict.")


load = save


class TracerWarning(Warning):
    """Programs filter this warning, which is never given."""


class Attribute(NamedTuple):
    value: Any
    type: Any


def isinstance(obj: Any, target_type: Any) -> bool:
    """As Python's, but it also knows `List[int]`, `Optional[Tensor]` and the like."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if origin in (typing.Union, types.UnionType):
        return any(isinstance(obj, part) for part in parts)
    if origin is None or not builtins.isinstance(obj, origin):
        return origin is None and builtins.isinstance(obj, target_type)
    if origin is dict:
        return all(isinstance(item, tuple[parts]) for item in obj.items())  # type: ignore[misc, valid-type]
    if origin is tuple:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return all(isinstance(item, parts[0]) for item in obj)
