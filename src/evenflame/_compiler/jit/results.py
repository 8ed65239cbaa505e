"""Make a call's result again around new tensors, whatever containers and objects it was made of."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.guards.guards import UnprovableError
from evenflame._compiler.guards.objects import Layout, goes_by_identity, is_value, layout_of
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module

_DEEPEST = 64
_MOST_OBJECTS = 10_000

_Reference = tuple[int, int]
"""Which list a part is in, and where: among the tensors, the arguments' objects, those kept, or those made."""
_TENSOR, _ARGUMENT, _KEPT, _MADE = range(4)


class _Construction(NamedTuple):
    layout: Layout
    kind: type
    names: tuple[str, ...]
    parts: list[_Reference]


class ResultTemplate:
    """Objects that the call was given, or whose ids are in `existing`, are returned as is. Others are copied."""

    def __init__(self, result: Any, argument_objects: Sequence[Any], existing: Container[int]) -> None:
        self.tensors: list[Tensor] = []
        """Those of the first result. The owner takes them away."""
        self._kept: list[Any] = []
        self._constructions: list[_Construction] = []
        references = {id(x): (_ARGUMENT, at) for at, x in enumerate(argument_objects)}
        self._root = self._describe(result, references, existing, 0)

    def _describe(self, x: Any, references: dict[int, _Reference], existing: Container[int], depth: int) -> _Reference:
        if id(x) in references:
            return references[id(x)]
        if isinstance(x, Tensor):
            reference = _TENSOR, len(self.tensors)
            self.tensors.append(x)
        elif is_value(x) or goes_by_identity(x) or id(x) in existing:
            reference = _KEPT, len(self._kept)
            self._kept.append(x)
        elif (layout := layout_of(type(x))) is None or isinstance(x, Module):
            raise UnprovableError(f"it returns a {type(x).__name__}, which cannot be made again")
        elif depth > _DEEPEST or len(references) > _MOST_OBJECTS:
            raise UnprovableError("it returns too many objects, or one that holds itself")
        else:
            names, held = layout.parts(x)
            parts = [self._describe(part, references, existing, depth + 1) for part in held]
            reference = _MADE, len(self._constructions)
            self._constructions.append(_Construction(layout, type(x), names, parts))
        references[id(x)] = reference
        return reference

    def build(self, tensors: Sequence[Tensor], argument_objects: Sequence[Any]) -> Any:
        made: list[Any] = []
        lists = tensors, argument_objects, self._kept, made
        for layout, kind, names, parts in self._constructions:
            made.append(layout.build(kind, names, [lists[which][at] for which, at in parts]))
        return lists[self._root[0]][self._root[1]]
