"""Let `len(x)`, `int(size * 0.5)`, `math.sqrt(size)` and `max(size, 8)` stay symbolic in a model's own modules.

CPython insists that the first three return plain numbers, which fixes the size, and `max` would branch. So when a trace
shows that a module did this, the model is traced again while that module's globals hold stand-ins, which pass symbols
on and are otherwise the same.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from evenflame._codegen.symbolic import UNARY, Symbol, applied, is_symbolic, sym_float, sym_int, typical
from evenflame._core.tensor import Tensor

_RECORDING_MODULES = (
    "evenflame._codegen.symbolic",
    "evenflame._core.size_algebra",
    "evenflame._compiler.export.freezing",
)
_MISSING = object()
_lock = threading.RLock()


def _len(x: Any, /) -> Any:
    return x.shape[0] if isinstance(x, Tensor) and x.ndim else len(x)


def _number_class(real: type, convert: Callable[[Any], Any]) -> type:
    class Like(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            is_ours = len(arguments) == 1 and not keywords and isinstance(arguments[0], Symbol | Tensor)
            return convert(arguments[0]) if is_ours else real(*arguments, **keywords)

        def __instancecheck__(cls, x: Any) -> bool:
            return isinstance(x, real)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    return Like(real.__name__, (real,), {})


def _math_function(name: str) -> Callable[..., Any]:
    real = getattr(math, name)

    @functools.wraps(real)
    def function(*numbers: Any) -> Any:
        if not any(map(is_symbolic, numbers)):
            return real(*numbers)
        if name == "pow":
            return sym_float(numbers[0]) ** numbers[1]
        if name in ("isfinite", "isnan", "isinf") and isinstance(numbers[0], int):
            return real(typical(numbers[0]))
        if name == "log" and len(numbers) == 2:
            return applied("log", numbers[0]) / applied("log", numbers[1])
        return applied(name, *numbers) if name in UNARY else real(*numbers)

    return function


def _extreme(name: str) -> Callable[..., Any]:
    real = getattr(builtins, name)

    def function(*arguments: Any, **keywords: Any) -> Any:
        numbers = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments
        if keywords or not any(map(is_symbolic, numbers)) or not all(x.__class__ is int for x in numbers):
            return real(*arguments, **keywords)
        return functools.reduce(functools.partial(applied, name), numbers) if len(numbers) > 1 else real(*arguments)

    return function


_MATH = {name: _math_function(name) for name in ("sqrt", "exp", "log", "log2", "log10", "pow", "isfinite", "isnan")}
_MATH_MODULE = ModuleType("math")
vars(_MATH_MODULE).update(vars(math) | _MATH)
_BY_ORIGINAL = {id(math): _MATH_MODULE} | {id(getattr(math, name)): x for name, x in _MATH.items()}
_BUILTINS: dict[str, dict[str, Any]] = {
    "__index__": {"len": _len},
    "__int__": {"int": _number_class(int, sym_int)},
    "__float__": {"float": _number_class(float, sym_float)},
    "compare": {"min": _extreme("min"), "max": _extreme("max")},
}


_CONVERSIONS = "__index__", "__int__", "__float__"


def _is_in_len(frame: FrameType) -> bool:
    """Our own operators keep their sizes symbolic by other means, but for `len(tensor)`, which reads best as it is."""
    is_operator = frame.f_globals["__name__"].startswith(("evenflame._ops.", "evenflame.nn."))
    return is_operator and "len" in frame.f_code.co_names


class Conversions:
    """The modules that asked a symbol for a plain number, and how they asked."""

    def __init__(self) -> None:
        self.found: dict[tuple[int, str], dict[str, Any]] = {}

    def notice(self) -> None:
        """Called while a symbol is being fixed."""
        frame: FrameType | None = sys._getframe(1)
        method = ""
        while frame is not None and frame.f_globals.get("__name__", "").startswith("evenflame."):
            method = frame.f_code.co_name if frame.f_code.co_name in _CONVERSIONS else method
            if method == "__index__" and _is_in_len(frame):
                break
            if method and not frame.f_globals["__name__"].startswith(("evenflame._codegen.", "evenflame._core.")):
                return
            frame = frame.f_back
        if frame is not None and method:
            self.found[id(frame.f_globals), method] = frame.f_globals

    def notice_comparison(self) -> None:
        """Called while a condition is being recorded. `min` and `max` compare, where a formula would need no branch."""
        frame = sys._getframe(1)
        while frame.f_back is not None and frame.f_globals.get("__name__") in _RECORDING_MODULES:
            frame = frame.f_back
        is_ours = frame.f_globals.get("__name__", "").startswith("evenflame.")
        if not is_ours and not _BUILTINS["compare"].keys().isdisjoint(frame.f_code.co_names):
            self.found[id(frame.f_globals), "compare"] = frame.f_globals

    @contextlib.contextmanager
    def symbolic(self) -> Iterator[None]:
        changes = []
        with _lock:
            try:
                for (_, method), scope in list(self.found.items()):
                    new = {name: x for name, x in _BUILTINS[method].items() if name not in scope}
                    if method == "__float__":
                        new |= {name: _BY_ORIGINAL[id(x)] for name, x in list(scope.items()) if id(x) in _BY_ORIGINAL}
                    changes += [(scope, name, scope.get(name, _MISSING)) for name in new]
                    scope.update(new)
                yield
            finally:
                for scope, name, old in changes:
                    if old is _MISSING:
                        scope.pop(name, None)
                    else:
                        scope[name] = old
