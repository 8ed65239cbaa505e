"""Prove that running some Python again would do just what it did, so that it can be skipped.

The argument is a closed world. We know which code ran, and so every name that it can mention. We walk all that
those names reach from the function. If each thing is plain data or a function declared pure, the call depends on
that data alone; and if the data is the same after the call as before, the call changed nothing. Whatever cannot be
seen into, such as `print`, a clock, a NumPy array or an iterator, ends the attempt. So does code that ran, declares
nothing and was not found by the walk.
"""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

from evenflame._compiler.guards.objects import CONTAINERS, is_native
from evenflame._compiler.guards.snapshots import Snapshot
from evenflame._compiler.guards.watch import CodeWatch, is_ours
from evenflame._core import devices
from evenflame._core.generator import Generator
from evenflame._core.operator_object import Operator
from evenflame._core.purity import Purity
from evenflame._core.pytree import PLAIN_TYPES, NodeDef
from evenflame._core.tensor import Tensor
from evenflame.nn import functional
from evenflame.nn.modules._hooks import every_module

_MOST_OBJECTS = 100_000

_INERT = (
    *(*PLAIN_TYPES, bytes, complex, range, type(...), type(NotImplemented), object, devices.memory_format),
    *(devices.layout, types.MemberDescriptorType, types.GetSetDescriptorType, type(vars(NodeDef)["type"])),
)
_WRAPPERS = (types.MethodType, types.CellType, functools.partial, staticmethod, classmethod, property, slice)
_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "callable", "dict", "divmod", "enumerate", "filter", "float", "frozenset", "int"),
    *("isinstance", "issubclass", "iter", "len", "list", "map", "max", "min", "next", "object", "pow", "range"),
    *("reversed", "round", "set", "slice", "sorted", "str", "sum", "super", "tuple", "type", "zip"),
}
_REACH_ANY_ATTRIBUTE = frozenset(("getattr", "hasattr", "vars", "__dict__", "__getattribute__", "AttributeError"))
_MAY_READ_ANY_ATTRIBUTE = _REACH_ANY_ATTRIBUTE | {
    *("format", "format_map", "__getstate__", "__reduce__", "__reduce_ex__", "Exception", "BaseException")
}
_REACH_ANYTHING = {
    *("__globals__", "__closure__", "__defaults__", "__kwdefaults__", "__subclasses__", "__builtins__"),
    *("gi_frame", "tb_frame", "_base", "grad_fn"),
}
_PURE_MODULES = ("math", "_operator", "_functools", "itertools")


class UnprovableError(Exception):
    """Why a call cannot be skipped."""


class Guard:
    """A snapshot, by identity, of all that a call reaches from `roots`: its function, given modules, and classes."""

    def __init__(self, roots: list[Any], watch: CodeWatch) -> None:
        self.watch, self.seen = watch, dict[int, Any]()
        self._snapshot = Snapshot()
        self._found: set[types.CodeType] = set()
        """The analysed code whose functions, and so whose closures, the walk has come upon."""
        self._pending = [*roots, every_module, Tensor]
        self._learn_names()
        self._follow_scope(vars(functional), self._names & vars(functional).keys())
        while self._pending:
            if id(x := self._pending.pop()) not in self.seen and type(x) not in _INERT:
                self.seen[id(x)] = x
                self._visit(x)
            if len(self.seen) > _MOST_OBJECTS:
                raise UnprovableError("it can reach too many objects")
        if unfound := [code for code in watch.analysed if code not in self._found]:
            raise UnprovableError(
                f"it runs {unfound[0].co_qualname}, which is not declared pure and cannot be inspected"
            )
        self.tensors = [x for x in self.seen.values() if isinstance(x, Tensor)]
        self._snapshot.take()

    def holds(self) -> bool:
        return self._snapshot.holds()

    def _learn_names(self) -> None:
        watch = self.watch
        if watch.impure:
            raise UnprovableError(f"it calls {watch.impure[0]}")
        mentioned = self._mentioned = {name for code in watch.analysed for name in code.co_names}
        if watch.is_ambiguous or mentioned & _REACH_ANYTHING:
            raise UnprovableError("it inspects functions or frames")
        self._reaches_any_attribute = bool(mentioned & _MAY_READ_ANY_ATTRIBUTE)
        methods = [code for code, purity in watch.trusted.items() if purity is Purity.PURE_METHOD]
        self._names = mentioned | {name for code in methods for name in code.co_names}
        self._dynamic_methods = {code for code in methods if "getattr" in code.co_names}
        """Those that may read any attribute of their object, or any function of `nn.functional`."""
        if self._dynamic_methods:
            self._snapshot.watch(vars(functional))
        self._names |= {"_parameters", "_buffers", "_modules"}
        self.reads_gradients = "grad" in mentioned
        self._names |= {code.co_name for code in watch.trusted}
        for code, scope in watch.analysed.items():
            instructions = list(dis.get_instructions(code))
            if any(x.opname == "IMPORT_NAME" for x in instructions):
                raise UnprovableError(f"{code.co_name} imports a module")
            # A class pattern's attributes are not among the code's names.
            self._reaches_any_attribute |= any(x.opname == "MATCH_CLASS" for x in instructions)
            used = {x.argval for x in instructions if x.opname.endswith(("_GLOBAL", "_NAME"))}
            self._follow_scope(scope, used)
            self._follow_scope(vars(builtins), used - scope.keys())

    def _follow_scope(self, scope: dict[str, Any], names: set[str]) -> None:
        self._snapshot.watch_entries(scope, list(names))
        self._pending += [scope[name] for name in names if name in scope]

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if isinstance(x, types.ModuleType):
            if self._reaches_any_attribute and x.__name__.partition(".")[0] not in ("evenflame", "torch", "math"):
                raise UnprovableError(f"it may reach anything in {x.__name__}")
            self._follow_scope(vars(x), set(vars(x)) if self._reaches_any_attribute else self._mentioned)
        elif kind is Operator:
            self._pending.append(x.definition)
        elif kind is types.FunctionType:
            self._visit_function(x)
        elif isinstance(x, type):
            self._visit_class(x)
        elif kind is types.BuiltinFunctionType:
            is_builtin = x.__module__ == "builtins" and x.__name__ in _PURE_BUILTINS | _REACH_ANY_ATTRIBUTE
            if not is_builtin and x.__module__ not in _PURE_MODULES:
                raise UnprovableError(f"it can call {x.__name__}")
        elif kind in _WRAPPERS:
            self._snapshot.watch(x)
            self._pending += gc.get_referents(x)
        else:
            self._visit_instance(x)

    def _visit_function(self, x: types.FunctionType) -> None:
        code = x.__code__
        if code in self.watch.helpers and code not in self.watch.analysed:
            raise UnprovableError(f"it calls {x.__name__}")
        if code in self.watch.analysed or not is_ours(x.__globals__.get("__name__")):
            self._follow_attributes(vars(x))
            self._snapshot.watch(x)
        if code in self.watch.analysed:
            self._found.update(_with_nested(code))
            self._pending += x.__defaults__, x.__kwdefaults__, x.__closure__
        elif code in self.watch.trusted and "__wrapped__" in vars(x):
            self._pending.append(vars(x)["__wrapped__"])  # Such as the user's function inside no_grad's.

    def _visit_class(self, cls: type) -> None:
        if cls in CONTAINERS or cls in _INERT or cls in _WRAPPERS:
            return
        if is_native(cls):
            if issubclass(cls, BaseException):
                return
            is_builtin = cls.__module__ == "builtins" and cls.__name__ in _PURE_BUILTINS
            if not is_builtin and cls.__module__ not in _PURE_MODULES:
                raise UnprovableError(f"it can use {cls.__name__}")
            return
        (members,) = gc.get_referents(vars(cls))
        self._pending += cls.__bases__
        if type(cls).__module__.partition(".")[0] not in sys.stdlib_module_names:
            self._pending.append(type(cls))
        if is_ours(cls.__module__):
            # A method that is declared pure may yet be replaced.
            used = [name for name in members if name in self._names or name.startswith("__")]
            self._snapshot.watch_entries(members, used)
            self._snapshot.watch_size(members)
            self._pending += [x for x in members.values() if self._has_analysed_code(x)]
        else:
            self._snapshot.watch(cls)
            self._snapshot.watch(members)
            self._follow_attributes(members)
            self._pending += [x for x in members.values() if type(x) in (types.FunctionType, *_WRAPPERS)]

    def _has_analysed_code(self, member: Any) -> bool:
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        while type(member) is types.FunctionType and member.__code__ not in self.watch.analysed:
            member = vars(member).get("__wrapped__")
        return type(member) is types.FunctionType

    def _visit_instance(self, x: Any) -> None:
        kind = type(x)
        if odd := [cls for cls in kind.__mro__[:-1] if is_native(cls) and cls not in CONTAINERS]:
            raise UnprovableError(f"it can reach a {odd[0].__name__}")
        if isinstance(x, Generator):
            raise UnprovableError("it can reach a generator")
        self._pending += [kind, x._base if isinstance(x, Tensor) else None]
        if isinstance(x, Tensor) and (self.reads_gradients or self._reaches_any_attribute):
            self._follow_scope(vars(x._autograd), {"grad"})
        if isinstance(x, Tensor) and not self._reaches_any_attribute:
            self._visit_tensor(x)
        elif isinstance(x, types.SimpleNamespace):
            self._pending.append(vars(x))  # Comparing or printing one reads all of it, and names nothing.
        elif hasattr(x, "__dict__") and (kind is not collections.OrderedDict or vars(x) or self._reaches_any_attribute):
            self._follow_attributes(vars(x), follows_all=self._has_dynamic_method(kind))
        if kind is tuple:
            self._pending += x
            return
        self._snapshot.watch(x)
        if isinstance(x, dict):
            self._pending += [*dict.keys(x), *dict.values(x)]
        elif isinstance(x, list | tuple | set | frozenset) or (_has_slots(kind) and not isinstance(x, Tensor)):
            self._pending += gc.get_referents(x)

    def _visit_tensor(self, x: Tensor) -> None:
        """Only the attributes that the code names. It may yet gain one that its class has."""
        subclasses = [cls for cls in type(x).__mro__ if cls not in Tensor.__mro__]
        names = self._mentioned & {name for owner in (x, *subclasses) for name in vars(owner)}
        self._follow_scope(vars(x), names)

    def _has_dynamic_method(self, kind: type) -> bool:
        members = (x for cls in kind.__mro__ if is_ours(cls.__module__) for x in vars(cls).values())
        codes = (getattr(x.fget if isinstance(x, property) else x, "__code__", None) for x in members)
        return bool(self._dynamic_methods) and not self._dynamic_methods.isdisjoint(codes)

    def _follow_attributes(self, attributes: dict[str, Any], follows_all: bool = False) -> None:
        follows_all |= self._reaches_any_attribute
        if follows_all:
            self._snapshot.watch(attributes)
        else:
            self._snapshot.watch_keys(attributes)
            self._snapshot.watch_entries(attributes, [x for x in attributes if x in self._names or x.startswith("__")])
        for name, value in attributes.items():
            is_special = name.startswith("__") or name == "_abc_impl"
            if name in self._names or (follows_all and not is_special):
                self._pending.append(value)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def _has_slots(kind: type) -> bool:
    return any("__slots__" in vars(cls) for cls in kind.__mro__)
