"""The two kinds of data pipe, and the registry that makes a pipe's class a method of the others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from evenflame.utils.data.dataset import Dataset, IterableDataset

__all__ = ["DataChunk", "IterDataPipe", "MapDataPipe", "functional_datapipe"]

_Item = TypeVar("_Item", covariant=True)
_Class = TypeVar("_Class", bound=type)


class DataChunk(list[Any]):
    """A batch: a list that `unbatch` knows to open."""

    def raw_iterator(self) -> Iterator[Any]:
        return iter(self)


class _Chainable:
    functions: ClassVar[dict[str, Callable[..., Any]]]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in self.functions:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return functools.partial(self.functions[name], self)

    @classmethod
    def register_function(cls, function_name: str, function: Callable[..., Any]) -> None:
        """Make `function(pipe, ...)` a method of every pipe of this kind."""
        cls.functions[function_name] = function

    @classmethod
    def register_datapipe_as_function(cls, function_name: str, cls_to_register: type) -> None:
        """Make a pipe's class a method of every pipe of this kind."""
        if function_name in cls.functions:
            raise ValueError(f"a data pipe called {function_name!r} is already registered.")
        cls.register_function(function_name, cls_to_register)

    def __repr__(self) -> str:
        return type(self).__qualname__


class IterDataPipe(_Chainable, IterableDataset[_Item]):
    """A stream. A subclass takes its source first, and defines `__iter__`."""

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}

    def reset(self) -> None:
        """Override to drop what an unfinished pass has left behind."""


class MapDataPipe(_Chainable, Dataset[_Item]):
    """Items by index. A subclass takes its source first, and defines `__getitem__` and `__len__`."""

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}


def functional_datapipe(name: str) -> Callable[[_Class], _Class]:
    """Decorate a pipe's class, so that `pipe.name(...)` means `Class(pipe, ...)`."""

    def register(cls: Any) -> Any:
        cls.register_datapipe_as_function(name, cls)
        return cls

    return register
