"""Dataclasses that are quick to define, for the two hundred that every import makes."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[_Class]) -> type[_Class]:
    """As `dataclass(frozen=True)`, except that only the type checker forbids writes.

    `dataclass` compiles six methods for each frozen class, which would be a third of our import. This compiles one.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # `dataclass` is slow to write one.
    made: Any = dataclasses.dataclass(cls, eq=False, repr=False)
    fields = dataclasses.fields(made)
    values = operator.attrgetter("__class__", *(field.name for field in fields))

    def equal(self: Any, other: Any) -> Any:
        return values(self) == values(other) if other.__class__ is self.__class__ else NotImplemented

    def text(self: Any) -> str:
        shown = (f"{field.name}={getattr(self, field.name)!r}" for field in fields if field.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    for name, method in {"__eq__": equal, "__hash__": lambda self: hash(values(self)), "__repr__": text}.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls
