"""All that a function can tell of its arguments, short of their tensors' values."""

from __future__ import annotations

import functools
import types
from collections.abc import Hashable, Iterable
from typing import Any

from evenflame._compiler.guards.objects import Layout, goes_by_identity, is_value, layout_of
from evenflame._compiler.jit.counters import Counter, CounterNames
from evenflame._compiler.jit.held_objects import FEWEST_PARTS, Walk, recall, remember
from evenflame._core import devices, dtypes
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

_DEEPEST = 64
_COUNTER = object()
_COMPARED_AS_THEY_ARE = frozenset((type(None), str, dtypes.dtype))


class Arguments:
    """A walk through a call's arguments, into containers and objects of any Python class.

    Two calls with one `signature` differ only in their `tensors`' values. Modules, functions and classes go by
    identity, and are left to a guard.
    """

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], static: bool, counter_names: CounterNames | None = None
    ) -> None:
        self.counter_names = counter_names
        self.counters: list[Counter] = []
        """The integer attributes that `counter_names` lists. Their values are left out of the signature."""
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        """The containers and other objects that were opened."""
        self.modules: list[Module] = []
        self.named: list[Any] = []
        """The functions and classes."""
        self.obstacle: str | None = None
        """Why the signature does not tell all, if it does not."""
        self._static = static
        self._most_parts = 100_000 if static else 5000
        self._parts: list[Any] = [len(args), *kwargs]
        self._seen: dict[int, int] = {}
        self._large: list[tuple[object, Walk]] = []
        self._walk(args, 0)
        if kwargs:
            self._walk(kwargs.values(), 0)
        self.storages = {x._storage for x in self.tensors}
        if len(self.storages) < len(self.tensors):
            self._describe_aliases()
        if modes.stack is not EMPTY or modes.saved_tensor_hooks or modes.function_modes:
            self._describe_modes()
        self.signature: Hashable = (
            modes.grad,
            modes.inference,
            modes.autocast,
            dtypes.get_default_dtype(),
            *self._parts,
        )
        self.outline: Hashable = modes.grad, len(self._parts)
        """Equal for calls that differ only in sizes and plain values."""

    def _walk(self, items: Iterable[Any], depth: int) -> None:
        parts, seen = self._parts, self._seen
        for x in items:
            kind = type(x)
            if kind in _COMPARED_AS_THEY_ARE:
                parts.append(x)
            elif kind is int or kind is bool:
                parts.append((kind, x))  # Since 1 == True.
            elif id(x) in seen:
                parts.append(seen[id(x)])
            elif isinstance(x, Tensor):
                seen[id(x)] = len(seen)
                self.tensors.append(x)
                parts.append((x._type, x._requires_grad, x._node is None, x._base is None or x._base._node is None))
                if kind is not Tensor or x._base is not None or x.__dict__:
                    self._describe_extras(x, depth)
            else:
                self._describe(x, depth)

    def _describe_extras(self, x: Tensor, depth: int) -> None:
        attributes = vars(x)
        if type(x) is not Tensor and not (self._static and type(x) is Parameter):
            self.obstacle = f"it is given a {type(x).__name__}"
        elif attributes and not self._static:
            self.obstacle = "it is given a tensor with attributes"
        else:
            self._parts.append((type(x), x._base is None, *attributes))
            self._walk(attributes.values(), depth + 1)

    def _describe(self, x: Any, depth: int) -> None:
        kind, parts = type(x), self._parts
        if x is _COUNTER:
            parts.append(x)
        elif is_value(x):
            parts.append((kind, repr(x)))  # The text tells 0.0 from -0.0.
        elif isinstance(x, Module):
            self.modules.append(x)
            parts.append((Module, id(x)))  # Its guard keeps it alive.
        elif goes_by_identity(x):
            self.named.append(x)
            parts.append((object, x))
        elif depth > _DEEPEST or len(parts) > self._most_parts:
            self.obstacle = "its arguments hold too many objects"
        elif kind is slice or kind is types.MethodType or kind is functools.partial:
            parts.append(kind)
            self._walk(_inside(x), depth + 1)
        elif (layout := layout_of(kind)) is None:
            self.obstacle = f"it is given a {kind.__name__}, whose state cannot be seen"
        elif layout.base is not object and layout.base is not types.SimpleNamespace and _is_long(x, layout.base):
            self.obstacle = "its arguments hold too many objects"
        elif depth == 0 and layout.base is object and layout.has_dict and not layout.slots and kind.__weakrefoffset__:
            self._open_holder(x, layout)
        else:
            self._open(x, layout, depth)

    def _open(self, x: Any, layout: Layout, depth: int) -> None:
        if type(x) is not tuple:  # Equal tuples may be one object or two.
            self._seen[id(x)] = len(self._seen)
            self.objects.append(x)
        names, held = layout.parts(x)
        self._parts.append((type(x), len(held), names))
        for name in self.counter_names.get(type(x), ()) if self.counter_names else ():
            if name in names and type(held[at := names.index(name) - len(names)]) is int:
                self.counters.append((vars(x), name))
                held[at] = _COUNTER
        self._walk(held, depth + 1)

    def _open_holder(self, x: Any, layout: Layout) -> None:
        """As `_open`, from memory if it can."""
        parts, seen = self._parts, self._seen
        if (walk := recall(x)) and walk.seen[id(x)] == len(seen) and seen.keys().isdisjoint(walk.seen.keys()):
            parts += walk.parts
            seen |= walk.seen
            self.tensors += walk.tensors
            self.objects += x, *walk.objects
            return
        part, tensor, own, number = len(parts), len(self.tensors), len(self.objects), len(seen)
        others = len(self.modules) + len(self.named) + len(self.counters)
        self._open(x, layout, 0)
        if len(parts) - part < FEWEST_PARTS or others < len(self.modules) + len(self.named) + len(self.counters):
            return
        walk = Walk(parts[part:], self.tensors[tensor:], self.objects[own + 1 :], dict(list(seen.items())[number:]))
        self._large.append((x, walk))

    def remember_objects(self) -> None:
        """The call changed nothing in them, so the next is likely to find them as they are."""
        for holder, walk in self._large:
            # A bare number refers to something that was met before: perhaps the holder, or another argument.
            is_closed = all(part > walk.seen[id(holder)] for part in walk.parts if type(part) is int)
            if is_closed and all(type(x) is Tensor and x._base is None and not vars(x) for x in walk.tensors):
                remember(holder, walk)

    def _describe_aliases(self) -> None:
        first: dict[int, int] = {}
        for at, x in enumerate(self.tensors):
            if (owner := first.setdefault(id(x._storage), at)) != at:
                self._parts.append((at, owner, x._offset - self.tensors[owner]._offset))

    def _describe_modes(self) -> None:
        is_plain = all(type(mode) is devices.DefaultDeviceMode for mode in modes.function_modes)
        if modes.stack is not EMPTY or modes.saved_tensor_hooks or not is_plain:
            self.obstacle = "a mode, an observer or a hook for saved tensors must see its operators"
        self._parts.append(devices.get_default_device())

    def classes(self) -> list[type]:
        return [part[0] for part in self._parts if type(part) is tuple and part and isinstance(part[0], type)]

    def state(self) -> list[Any]:
        """What must be the same after a call, besides the signature, for the call to have changed nothing."""
        return [*map(id, self.objects), *((id(x), x._storage, x._offset, x._node) for x in self.tensors)]


def _is_long(container: Any, base: Any) -> bool:
    return bool(base.__len__(container) > 5000)


def _inside(x: Any) -> tuple[Any, ...]:
    if type(x) is slice:
        return x.start, x.stop, x.step
    return (x.__func__, x.__self__) if type(x) is types.MethodType else (x.func, x.args, x.keywords)
