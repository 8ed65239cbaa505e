"""An operator: the object that users call, which puts modes and subclasses in front of a definition.

A call passes, in this order: the thread's `TorchFunctionMode`s (default devices are among them), arguments whose
classes have `__torch_function__`, autocast, the common keywords, and then the definition or its sparse rule.
"""

from __future__ import annotations

import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from evenflame._codegen.vectorcall import NativeCallable, with_vectorcall
from evenflame._core import autocast, overrides
from evenflame._core.methods import Methods
from evenflame._core.modes import modes
from evenflame._core.operator_entry import entry_address
from evenflame._core.purity import pure

_NO_KEYWORDS: frozenset[str] = frozenset()
_FUNCTION_ATTRIBUTES = ("__code__", "__globals__", "__defaults__", "__kwdefaults__", "__closure__", "__builtins__")

# These make a plain tensor of whatever they are given, so only modes see them.
_IGNORE_SUBCLASSES = ("tensor", "as_tensor")
_COMPUTE_IN_DTYPE_OF_OUT = ("sum", "nansum", "prod", "mean", "nanmean", "cumsum", "cumprod")

sparse_rules: dict[str, Callable[..., Any]] = {}
"""By an operator's name, what takes its definition's place when an argument is a sparse tensor."""

_DECOMPOSED_MODULES = (
    "evenflame._ops.",
    "evenflame._core.complex_calls",
    "evenflame.fft",
    "evenflame.linalg",
    "evenflame.special",
)

_waiting_for_entry: list[Operator] = []
_decomposable: list[Operator] = []
_decomposing_entry: list[int] = []


@with_vectorcall
class Operator(NativeCallable):
    """To `inspect`, `help` and `pickle` it is its definition, a plain function."""

    __slots__ = (
        "definition",
        "special_keywords",
        "autocast_rule",
        "renamed_keywords",
        "public",
        "path",
        "is_optional",
        "may_decompose",
        "__dict__",
        "__weakref__",
    )

    _entry: int

    def __init__(self, definition: Callable[..., Any]) -> None:
        functools.update_wrapper(self, definition)
        self.definition = pure(definition)
        self.renamed_keywords: Mapping[str, str] = {}
        """From other spellings of a keyword to the definition's."""
        self.special_keywords = _NO_KEYWORDS
        """Those that the definition does not know."""
        self.autocast_rule = autocast.RULES.get(getattr(definition, "__name__", ""))
        self.public: Any = None
        """What a `__torch_function__` is told was called, if not this object: a property's `__get__` or `__set__`."""
        self.path: str | None = None
        """Where users find it, such as "evenflame.nn.functional:gelu" or "evenflame:Tensor.view"."""
        self.is_optional = False
        """Whether the definition runs if every `__torch_function__` declines the call."""
        self.may_decompose = getattr(definition, "__module__", "").startswith(_DECOMPOSED_MODULES)
        self.may_decompose &= getattr(definition, "__module__", "") != "evenflame._ops.queries"
        """Whether to look its calls up among the `decompositions`. That is a loss if it only calls one primitive."""
        _waiting_for_entry.append(self)
        if self.may_decompose:
            _decomposable.append(self)

    def add_keywords(self, renamed: Mapping[str, str], *, out: bool) -> None:
        """Take other spellings of keywords, and `out=` by copying the result."""
        self.renamed_keywords = {**self.renamed_keywords, **renamed}
        self.special_keywords = self.special_keywords.union(renamed, ["out"] if out else [])

    @pure
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Only a first call comes here. The entry is generated late so that importing runs no LLVM."""
        for waiting in (*_waiting_for_entry, self):
            waiting._entry = _decomposing_entry[0] if _decomposing_entry and waiting.may_decompose else _entry()
        _waiting_for_entry.clear()
        return self(*arguments, **keywords)

    @pure
    def route(self, /, *arguments: Any, **keywords: Any) -> Any:
        """The whole of a call, for those that the generated entry does not pass straight to the definition."""
        overriding = overrides.overriding_arguments((*arguments, *keywords.values()))
        if overriding and getattr(self.definition, "__name__", "") in _IGNORE_SUBCLASSES:
            overriding = []
        if overriding or modes.function_modes:
            result = overrides.dispatch(self.public or self, overriding, arguments, keywords)
            if result is not NotImplemented:
                return result
            if self.is_optional:
                with overrides.DisableTorchFunction():
                    return self.definition(*arguments, **keywords)
            if self.__name__.endswith("__"):
                return NotImplemented  # Python goes on to the other operand.
            raise overrides.declined_error(self, overriding)
        run = self.definition if self.special_keywords.isdisjoint(keywords) else self._with_special_keywords
        if (rule := sparse_rules.get(self.__name__)) and overrides.any_is_sparse((*arguments, *keywords.values())):
            run = functools.partial(self._by_sparse_rule, rule)
        if modes.profiler is not None and self.public is None:
            run = functools.partial(modes.profiler.operator, self.__name__, run)
        if self.autocast_rule is not None and modes.autocast is not None:
            return autocast.call_with_rule(self.autocast_rule, run, arguments, keywords)
        return run(*arguments, **keywords)

    def _by_sparse_rule(self, rule: Callable[..., Any], /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        result = rule(*arguments, **{self.renamed_keywords.get(name, name): x for name, x in keywords.items()})
        return result if out is None else _copy_out(self.__name__, result, out)

    def _with_special_keywords(self, /, *arguments: Any, **keywords: Any) -> Any:
        keywords = {self.renamed_keywords.get(name, name): value for name, value in keywords.items()}
        out = keywords.pop("out", None) if "out" in self.special_keywords else None
        if out is not None and self.__name__ in _COMPUTE_IN_DTYPE_OF_OUT and keywords.get("dtype") is None:
            keywords["dtype"] = getattr(out, "dtype", None)
        result = self.definition(*arguments, **keywords)
        return result if out is None else _copy_out(self.__name__, result, out)

    def __set_name__(self, owner: type, name: str) -> None:
        """PyTorch's operators are builtins, so `class Net: act = torch.tanh` does not make `net.act` a method."""
        if vars(owner).get(name) is self and not hasattr(owner, "__torch_function__"):
            setattr(owner, name, staticmethod(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType

    def __getattr__(self, name: str) -> Any:
        if name in _FUNCTION_ATTRIBUTES:
            return getattr(self.definition, name)
        raise AttributeError(f"'function' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<function {self.__qualname__} at {id(self):#x}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_found_by_name = getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self
        return self.__qualname__ if is_found_by_name or self.path is None else (pkgutil.resolve_name, (self.path,))


def use_decomposing_entry(entry: int) -> None:
    _decomposing_entry[:] = [entry]
    for operator in _decomposable:
        if operator.may_decompose:
            operator._entry = entry


@functools.cache
def _entry() -> int:
    (tensor_class,) = Methods.__subclasses__()
    return entry_address(Operator, tensor_class)


def _copy_out(name: str, result: Any, out: Any) -> Any:
    if isinstance(result, Methods):
        return out._receive(name, result, resize=True)
    outs = [_copy_out(name, part, target) for part, target in zip(result, out, strict=True)]
    return type(result)._make(outs) if hasattr(result, "_make") else tuple(outs)


class OperatorProperty(property):
    """A property whose reads and writes are operator calls. As in PyTorch, handlers get its `__get__` or `__set__`."""

    def __init__(self, name: str, plain: property, getter: Callable[[Any], Any] | None = None) -> None:
        accessors = [accessor and Operator(accessor) for accessor in (getter or plain.fget, plain.fset, plain.fdel)]
        super().__init__(*accessors, plain.__doc__)  # type: ignore[call-arg]
        self.__name__, self.__doc__ = name, plain.__doc__
        for accessor, public in zip(accessors, (self.__get__, self.__set__, self.__delete__), strict=True):
            if accessor is not None:
                accessor.public, accessor.is_optional, accessor.autocast_rule = public, True, None
                accessor.__name__ = name

    def getter(self, fget: Callable[[Any], Any]) -> property:
        return property(fget, self.fset, self.fdel)

    def setter(self, fset: Callable[[Any, Any], None]) -> property:
        return property(self.fget, fset, self.fdel)

    def deleter(self, fdel: Callable[[Any], None]) -> property:
        return property(self.fget, self.fset, fdel)
