"""Symbolic numbers as JSON data, in a small closed grammar.

A formula is a literal, `["dim", name]`, `["number", position]` for an earlier formula's value, or one of the operators
of `symbolic.OPERATORS` with its operands. Version 1 files also have `["size", value, dimension]`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from evenflame._codegen.symbolic import BINARY, UNARY, Symbol, applied, in_order, typical
from evenflame._compiler.export.encoding import decode, literal
from evenflame._compiler.ir.graph import Value

Formula = Any

_LARGEST_INTEGER = 1 << 512  # A file could otherwise fill the memory by squaring a number again and again.


class FormulaWriter:
    def __init__(self) -> None:
        self.formulas: list[Formula] = []
        self._positions: dict[object, int] = {}

    def position_of(self, number: Symbol) -> int:
        for x in () if number.key in self._positions else in_order([number], self._positions):
            name, *operands = x.definition
            if name == "dim":
                self.formulas.append(["dim", *operands])
            else:
                self.formulas.append([name, *map(self.formula_of, operands[:2])])
                for operand in operands[2:]:
                    self.formulas.append([name, ["number", len(self.formulas) - 1], self.formula_of(operand)])
            self._positions[x.key] = len(self.formulas) - 1
        return self._positions[number.key]

    def formula_of(self, number: Any) -> Formula:
        return ["number", self.position_of(number)] if isinstance(number, Symbol) else literal(number)


class FormulaReader:
    """The values of formulas at some sizes, which may themselves be symbols."""

    def __init__(self, formulas: Sequence[Formula], sizes: Mapping[str, Any]) -> None:
        self._formulas, self._sizes = formulas, sizes
        self._known: dict[int, Any] = {}

    def number(self, position: int, values: Sequence[Value] = ()) -> Any:
        if position not in self._known:
            self._known[position] = self.evaluate(self._formulas[position], values)
        return self._known[position]

    def evaluate(self, formula: Formula, values: Sequence[Value] = ()) -> Any:
        """`values` are those of the graph so far."""
        if not isinstance(formula, list):
            return decode(formula, int)
        kind, *operands = formula
        if kind == "dim":
            return self._sizes[operands[0]]
        if kind == "number":
            return self.number(operands[0], values)
        if kind == "size":
            return values[operands[0]].type.shape[operands[1]]
        numbers = [self.evaluate(x, values) for x in operands]
        if not (kind in UNARY if len(numbers) == 1 else kind in BINARY and len(numbers) == 2) or not all(
            isinstance(x, int | float) for x in numbers
        ):
            raise ValueError(f"a formula cannot apply {kind} to {numbers}")
        result = applied(kind, *numbers)
        if isinstance(result, int) and abs(typical(result)) > _LARGEST_INTEGER:
            raise ValueError("a formula gives an enormous number")
        return result
