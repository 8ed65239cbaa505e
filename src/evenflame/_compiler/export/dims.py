"""Declaring which sizes of an exported program's inputs may vary."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, ClassVar

from evenflame._core.pytree import TreeSpec


class Dim:
    """A size that may vary from `min` to `max`. Sums of these, and multiples, are sizes that follow them.

    Args:
        name: an identifier. Sizes of one name must be equal.
        min: the least size, by default 1.
        max: the greatest, by default without limit.

    Example:
        >>> length = ef.export.Dim("length", max=512)
        >>> shapes = {0: length}, {0: length + 1}
        >>> program = ef.export.export(lambda x, y: x + y[1:], (ef.ones(3), ef.ones(4)), dynamic_shapes=shapes)
        >>> program(ef.ones(2), ef.ones(3))
        tensor([2., 2.])
    """

    __module__ = "evenflame.export"

    AUTO: ClassVar[Dim]
    """A size that varies if the model allows it."""
    DYNAMIC: ClassVar[Dim]
    """A size that varies, without a name."""
    STATIC: ClassVar[None] = None

    _hint: str | None = None
    """For a size without a name: "AUTO" or "DYNAMIC"."""
    _others: tuple[Dim, ...] = ()
    """In a sum such as `past + new`, the dims after the first."""

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"Dim: the name must be an identifier, but got {name!r}.")
        if not all(x is None or (type(x) is int and x >= 0) for x in (min, max)) or (
            max is not None and max < (min or 1)
        ):
            raise ValueError(f"Dim: {name} cannot range from {min} to {max}.")
        self.name, self.min, self.max = name, min, max
        self._scale, self._shift = 1, 0

    def __call__(self, *, min: int | None = None, max: int | None = None) -> Dim:
        """`Dim.AUTO` or `Dim.DYNAMIC` within a range, as in `Dim.DYNAMIC(max=512)`."""
        if self._hint is None:
            raise TypeError(f"Dim: {self.name} has its range already. Only Dim.AUTO and Dim.DYNAMIC can be called.")
        made = Dim(self.name, min=min, max=max)
        made._hint = self._hint
        return made

    def _derived(self, factor: Any, term: Any) -> Dim:
        if type(factor) is not int or type(term) is not int or factor < 1 or self._hint:
            raise NotImplementedError(
                "a named Dim can be multiplied by a positive integer, and an integer or Dim added."
            )
        made = copy.copy(self)
        made._scale, made._shift = self._scale * factor, self._shift * factor + term
        made._others = tuple(x * factor for x in self._others)
        return made

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    def __add__(self, other: int | Dim) -> Dim:
        if isinstance(other, Dim):
            made = self._derived(1, 0)
            made._others += (other._derived(1, 0),)
            return made
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other)

    __rmul__, __radd__ = __mul__, __add__

    def __repr__(self) -> str:
        return " + ".join([linear_text(self.name, self._scale, self._shift), *map(repr, self._others)])


Dim.AUTO, Dim.DYNAMIC = Dim("AUTO"), Dim("DYNAMIC")
Dim.AUTO._hint, Dim.DYNAMIC._hint = "AUTO", "DYNAMIC"


def linear_text(name: str, scale: int, shift: int) -> str:
    return (f"{scale}*" if scale != 1 else "") + name + (f" {'+-'[shift < 0]} {abs(shift)}" if shift else "")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """Return a `Dim` for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)


def declarations(structure: TreeSpec, declared: Any, where: str) -> Iterator[dict[int, Any]]:
    """What `dynamic_shapes` says of each tensor in an argument, by dimension."""
    if structure.is_leaf():
        if not isinstance(declared, dict | tuple | list | None):
            raise ValueError(f"dynamic_shapes: {where} needs a dict or list of dimensions, but got {declared!r}.")
        yield dict(declared) if isinstance(declared, dict) else dict(enumerate(declared or ()))
        return
    keys = list(structure.keys)
    if isinstance(declared, tuple | list) and len(declared) == len(keys):
        declared = dict(zip(keys, declared, strict=True))
    if declared is not None and not (isinstance(declared, dict) and declared.keys() <= set(keys)):
        raise ValueError(f"dynamic_shapes: {declared!r} does not match {where}, which has {keys or 'no tensors'}.")
    for key, child in zip(keys, structure.children_specs, strict=True):
        yield from declarations(child, (declared or {}).get(key), f"{where}[{key!r}]")
