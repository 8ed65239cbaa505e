"""Tell which dims of a plan can be chosen freely, and work out the others from the equations among its conditions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from evenflame._codegen.symbolic import Evaluator, names_in, typical
from evenflame._core.size_algebra import SizeEnvironment


class _Equation(NamedTuple):
    sides: Evaluator
    unknown: str | None
    """The dim that it is solved for, if it has one in which it is linear."""


def _gap(sides: Evaluator, sizes: Mapping[str, Any]) -> Any:
    left, right = sides(sizes) or (0, 0)
    return left - right


def _slope(sides: Evaluator, sizes: dict[str, Any], name: str) -> Any:
    """By how much the sides part as one dim grows by 1. It is 0 unless they do so evenly."""
    first, second, third = (_gap(sides, sizes | {name: sizes[name] + step}) for step in range(3))
    return second - first if second - first == third - second else 0


class FreeDims:
    """Its answers are only proposals. A plan tests all of its conditions at any sizes that it is used for."""

    def __init__(self, environment: SizeEnvironment) -> None:
        self.example = {name: typical(x) for name, x in environment.dims.items()}
        self.names = list(environment.ranges)
        self._equations: list[_Equation] = []
        for relation, left, right in environment.conditions:
            if relation != "==":
                continue
            sides, involved = Evaluator((), (left, right)), names_in((left, right))
            slopes = {name: abs(_slope(sides, self.example, name)) for name in self.names if name in involved}
            # In `batch * length == rows` it is `rows` that follows the others, and it has the least slope.
            unknown = min(filter(slopes.get, reversed(slopes)), key=slopes.__getitem__, default=None)
            self._equations.append(_Equation(sides, unknown))
            if unknown is not None:
                self.names.remove(unknown)

    def completed(self, chosen: Mapping[str, int]) -> dict[str, Any] | None:
        """All dims, given some free ones. The rest are as in the example. None if no whole numbers were found."""
        sizes = {**self.example, **chosen}
        try:
            for _ in range(len(self._equations) + 1):  # Solving one may unsettle an earlier one.
                is_solved = True
                for sides, unknown in self._equations:
                    if not (gap := _gap(sides, sizes)):
                        continue
                    if unknown is None:
                        is_solved = False
                    elif (
                        (slope := _slope(sides, sizes, unknown)) and gap % slope == 0 and gap // slope <= sizes[unknown]
                    ):
                        sizes[unknown], is_solved = sizes[unknown] - int(gap // slope), False
                    else:
                        return None
                if is_solved:
                    return sizes
        except (ArithmeticError, ValueError):  # The model itself cannot compute with these sizes.
            pass
        return None
