"""A graph for a range of sizes, as it is stored. A model that branches on a size has one for each side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.symbolic import RELATIONS, Condition, Tape, names_in
from evenflame._compiler.export.formulas import Formula, FormulaReader
from evenflame._compiler.export.signature import Range, Sizes
from evenflame._core.size_algebra import SizeEnvironment


class DynamicShapeError(RuntimeError):
    """A model does not allow the sizes that `dynamic_shapes` declares."""

    __module__ = "evenflame.export"


class Template(NamedTuple):
    box: dict[str, Range]
    """The range of each dim, including those that the graph reads from data."""
    skeleton: Any
    """The encoded graph, with `{"number": position}` for each number that `formulas` gives."""
    formulas: list[Formula]
    conditions: Sequence[Sequence[Any]] = ()
    """What must hold beyond the ranges, in order: each is a relation and two formulas."""
    example: dict[str, Any] | None = None
    """Sizes at which all that holds. Version 1 files have none."""
    data_dims: Sequence[str] = ()
    """The dims that the graph reads from its tensors, in order."""

    def covers(self, sizes: Sizes) -> bool:
        return self.objection(sizes) is None

    def objection(self, sizes: Sizes) -> tuple[int, str] | None:
        """The first requirement that some sizes fail, with its position. Dims that are not known yet raise none."""
        for dim, (least, most) in self.box.items():
            if dim in sizes and (sizes[dim] < least or (most is not None and sizes[dim] > most)):
                return -1, f"{dim} >= {least}" if sizes[dim] < least else f"{dim} <= {most}"
        reader = FormulaReader(self.formulas, sizes)
        for position, (relation, *sides) in enumerate(self.conditions):
            holds = RELATIONS[relation]
            try:
                if holds(*map(reader.evaluate, sides)):
                    continue
            except KeyError:
                continue
            return position, str(self.condition(position))
        return None

    def completed(self, sizes: Sizes) -> dict[str, Any]:
        """With the example's value for each dim that is read from data, where none is given."""
        return {dim: self.example[dim] for dim in self.data_dims if self.example} | dict(sizes)

    def declare(self, environment: SizeEnvironment, sizes: Sizes) -> dict[str, Any]:
        """A symbol for each dim, under this template's ranges and conditions. It must cover `sizes`, the hints."""
        hints = self.completed(sizes)
        environment.data_dims += self.data_dims
        symbols = {dim: environment.symbol(dim, hints[dim], *self.box.get(dim, ())) for dim in {**self.box, **hints}}
        reader = FormulaReader(self.formulas, symbols)
        for relation, *sides in self.conditions:
            RELATIONS[relation](*map(reader.evaluate, sides))
        return {dim: environment.simplified(x) for dim, x in symbols.items()}

    def condition(self, position: int) -> Condition:
        """One of the conditions, on symbols."""
        tape = Tape()
        reader = FormulaReader(self.formulas, {dim: tape.symbol(dim, x) for dim, x in (self.example or {}).items()})
        relation, *sides = self.conditions[position]
        return Condition(relation, *map(reader.evaluate, sides))

    def dims_of(self, position: int) -> list[str]:
        return names_in(self.condition(position)[1:])

    def nearest(self, sizes: Sizes) -> dict[str, Any]:
        """Sizes that it covers: these, if it does."""
        moved = {
            dim: max(least, sizes[dim] if most is None else min(sizes[dim], most))
            for dim, (least, most) in self.box.items()
            if dim in sizes
        }
        moved = (self.example or {}) | moved
        return moved if self.example is None or self.covers(moved) else self.example


def sizes_text(sizes: Sizes) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in sizes.items())
