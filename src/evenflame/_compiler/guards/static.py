"""The guard of `compile(static=True)`, which takes the Python on trust and watches only where its tensors come from."""

from __future__ import annotations

import functools
import gc
import itertools
import types
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from evenflame._compiler.guards.objects import goes_by_identity, is_value, layout_of
from evenflame._compiler.guards.snapshots import Snapshot
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import COMPILED_CASES, Module

_DEEPEST_OBJECT = 5  # Counted from the nearest module or function.
_DEEPEST_CONTAINER = 3
_LONGEST_CONTAINER = 5000
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")

_TENSOR_FIELDS = ("_storage", "_offset", "_type", "_requires_grad", "_node")
_training = attrgetter("training")


class StaticGuard:
    """Finds the modules and tensors that `roots` lead to, through attributes, containers, closures and globals.

    It holds while each of them is still in its place, and each tensor is the same window on the same storage.
    """

    reads_gradients = False

    def __init__(self, roots: Iterable[Any]) -> None:
        self.seen: dict[int, Any] = {}
        self.modules: list[Module] = []
        self.tensors: list[Tensor] = []
        self._leads_to_tensors: dict[int, bool] = {}
        self._snapshot = Snapshot()
        for root in roots:
            self._visit(root, 0)
        self._leads_to_tensors.clear()
        self._snapshot.take()
        self._mode: tuple[int, bytes] = -1, b""

    def holds(self) -> bool:
        return self._snapshot.holds()

    def mode(self) -> bytes:
        """Which of the modules were training when `holds` was last asked."""
        if self._mode[0] != (generation := self._snapshot.generation):
            self._mode = generation, bytes(map(bool, map(_training, self.modules)))
        return self._mode[1]

    def has_new_module_tensors(self) -> bool:
        """Whether some module's attribute, or a container that is one, holds a tensor that the guard has not seen."""
        containers = [*map(vars, self.modules)]
        for _ in range(_DEEPEST_CONTAINER + 1):
            held = gc.get_referents(*containers)
            if not all(map(self.seen.__contains__, map(id, _instances(held, Tensor)))):
                return True
            containers = [x for x in _instances(held, dict | list | tuple) if 0 < len(x) <= _LONGEST_CONTAINER]
        return False

    def _visit(self, x: Any, depth: int) -> bool:
        """Return whether `x` is, or leads to, a tensor or a module."""
        if is_value(x):
            return False
        if id(x) not in self._leads_to_tensors:
            self.seen[id(x)] = x
            self._leads_to_tensors[id(x)] = isinstance(x, Tensor | Module)
            self._leads_to_tensors[id(x)] |= self._look_inside(x, depth)
        return self._leads_to_tensors[id(x)]

    def _look_inside(self, x: Any, depth: int) -> bool:
        kind = type(x)
        if isinstance(x, Tensor):
            self.tensors.append(x)
            self._snapshot.watch_fields(x, _TENSOR_FIELDS)
            return self._visit(x._base, depth)
        if isinstance(x, Module):
            return self._visit_module(x)
        if kind is types.FunctionType:
            return depth == 0 and self._visit_function(x)
        if kind is types.MethodType:
            return self._visit_all([x.__self__, x.__func__], depth)
        if kind is functools.partial:
            return self._visit_all([x.func, x.args, x.keywords], depth)
        if goes_by_identity(x) or depth > _DEEPEST_OBJECT or (layout := layout_of(kind)) is None:
            return False
        if isinstance(x, dict | list | tuple | set) and layout.base.__len__(x) > _LONGEST_CONTAINER:  # type: ignore[attr-defined]
            return False
        names, held = layout.parts(x)
        if found := self._visit_all(held[: len(held) - len(names)], depth + 1):
            self._snapshot.watch(x)
        return self._visit_entries(vars(x), names, depth + 1) or found if names else found

    def _visit_all(self, items: Iterable[Any], depth: int) -> bool:
        return sum(self._visit(x, depth) for x in items) > 0

    def _visit_entries(self, scope: dict[str, Any], names: Iterable[str], depth: int) -> bool:
        watched = [name for name in names if name != COMPILED_CASES and self._visit(scope[name], depth)]
        self._snapshot.watch_entries(scope, watched)
        return bool(watched)

    def _visit_module(self, module: Module) -> bool:
        self.modules.append(module)
        attributes = vars(module)
        self._snapshot.watch_fields(module)
        self._snapshot.watch_entries(attributes, list(_MEMBER_TABLES))
        for name in _MEMBER_TABLES:
            self._snapshot.watch(attributes[name])
            self._visit_all(attributes[name].values(), 0)
        # Most of a module's attributes are empty tables of hooks.
        others = [name for name, x in attributes.items() if type(x) is not OrderedDict or x]
        others = [name for name in others if name not in _MEMBER_TABLES and not name.startswith("_compiled")]
        self._visit_entries(attributes, others, 1)
        if not type(module).__module__.startswith("evenflame."):
            self._visit(type(module).forward, 0)
        return True

    def _visit_function(self, function: types.FunctionType) -> bool:
        """Functions from the same file are followed, as are those in the closure. A library's are not."""
        scope = function.__globals__
        found = self._visit_all([function.__defaults__, function.__kwdefaults__], 0)
        for cell in function.__closure__ or ():
            try:
                held = cell.cell_contents
            except ValueError:
                continue
            if self._visit(held, 0):
                self._snapshot.watch(cell)
                found = True
        names = [name for name in dict.fromkeys(_names_in(function.__code__)) if name in scope]
        own = [
            name for name in names if type(scope[name]) is not types.FunctionType or scope[name].__globals__ is scope
        ]
        return self._visit_entries(scope, own, 0) or found


def _instances(items: list[Any], kind: Any) -> Iterator[Any]:
    """With no Python for each item, since a model's modules have many thousands of attributes between them."""
    kinds = {own for own in set(map(type, items)) if issubclass(own, kind)}
    return itertools.compress(items, map(kinds.__contains__, map(type, items)))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
