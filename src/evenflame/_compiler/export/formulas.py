"""Find the formula behind a number in a graph, from its values in graphs captured at many sizes.

A formula is JSON data: a literal, `["dim", name]`, `["size", value, dimension]`, or an operator and its operands.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from evenflame._compiler.export.encoding import decode, literal
from evenflame._compiler.ir.graph import Value

Formula = Any
Samples = tuple[Any, ...]
"""One value for each captured graph."""

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "/": operator.truediv,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "float": float,
}
_MOST_FACTORS = 4
_MOST_TERMS_TRIED = 3000
_DIVISORS = (*range(2, 65), 128, 256, 512, 1024)


def evaluate(formula: Formula, sizes: Mapping[str, int], values: Sequence[Value]) -> Any:
    if not isinstance(formula, list):
        return decode(formula, int)
    kind, *operands = formula
    if kind == "dim":
        return sizes[operands[0]]
    if kind == "size":
        return values[operands[0]].type.shape[operands[1]]
    numbers = [evaluate(x, sizes, values) for x in operands]
    if not all(isinstance(x, int | float) for x in numbers):
        raise ValueError(f"a formula applies {kind} to what is not a number")
    return _OPERATORS[kind](*numbers)


def fit(wanted: Samples, atoms: Mapping[Samples, Formula]) -> Formula | None:
    """A formula over `atoms` that gives exactly every sample, if one of the usual forms does."""
    if len(set(map(repr, wanted))) == 1:
        return literal(wanted[0])
    if wanted in atoms and type(wanted[0]) is int:
        return atoms[wanted]
    if all(type(x) is int for x in wanted):
        return next(_integer_formulas(wanted, atoms), None)
    return next(_float_formulas(wanted, atoms), None) if all(type(x) is float for x in wanted) else None


def _products(atoms: Mapping[Samples, Formula]) -> Iterator[tuple[Samples, Formula]]:
    groups = (itertools.combinations_with_replacement(atoms, count) for count in range(1, _MOST_FACTORS + 1))
    for group in itertools.islice(itertools.chain.from_iterable(groups), _MOST_TERMS_TRIED):
        formula = atoms[group[0]]
        for factor in group[1:]:
            formula = ["*", formula, atoms[factor]]
        yield tuple(map(math.prod, zip(*group, strict=True))), formula


def _linear(wanted: Samples, term: Samples, formula: Formula) -> Formula | None:
    """`(a * term + b) // c`, where the division leaves nothing."""
    other = next((at for at, x in enumerate(term) if x != term[0]), None)
    if other is None:
        return None
    slope = Fraction(wanted[other] - wanted[0], term[other] - term[0])
    a, c = slope.numerator, slope.denominator
    b = c * wanted[0] - a * term[0]
    return (
        ["//", ["+", ["*", a, formula], b], c]
        if all(a * x + b == c * y for x, y in zip(term, wanted, strict=True))
        else None
    )


def _integer_formulas(wanted: Samples, atoms: Mapping[Samples, Formula]) -> Iterator[Formula]:
    for terms in (_products(atoms), _pairs(atoms), _rounded(atoms)):
        for term, formula in terms:
            if (found := _linear(wanted, term, formula)) is not None:
                yield found
    for name, edge in (("min", max(wanted)), ("max", min(wanted))):
        free = [at for at, x in enumerate(wanted) if x != edge]
        for atom, formula in atoms.items():
            for sign in (1, -1):
                shift = wanted[free[0]] - sign * atom[free[0]]
                if tuple(_OPERATORS[name](sign * x + shift, edge) for x in atom) == wanted:
                    yield [name, ["+", ["*", sign, formula], shift], edge]


def _pairs(atoms: Mapping[Samples, Formula]) -> Iterator[tuple[Samples, Formula]]:
    for first, second in itertools.permutations(atoms, 2):
        for factor in (1, -1, 2, -2):
            term = tuple(x + factor * y for x, y in zip(first, second, strict=True))
            yield term, ["+", atoms[first], ["*", factor, atoms[second]]]
        for name in ("min", "max", "//") if all(second) else ("min", "max"):
            yield tuple(map(_OPERATORS[name], first, second)), [name, atoms[first], atoms[second]]


def _rounded(atoms: Mapping[Samples, Formula]) -> Iterator[tuple[Samples, Formula]]:
    for divisor, (atom, formula), name in itertools.product(_DIVISORS, atoms.items(), ("//", "%")):
        # Rounding down, rounding up, and a fraction other than one part.
        for factor, shift in ((1, 0), (1, divisor - 1), (1, 1), (divisor - 1, 0), (divisor + 1, 0)):
            term = tuple(_OPERATORS[name](factor * x + shift, divisor) for x in atom)
            yield term, [name, ["+", ["*", factor, formula], shift], divisor]


def _float_formulas(wanted: Samples, atoms: Mapping[Samples, Formula]) -> Iterator[Formula]:
    if not all(map(math.isfinite, wanted)):
        return
    if all(x.is_integer() for x in wanted) and (whole := fit(tuple(map(int, wanted)), atoms)) is not None:
        yield ["float", whole]
    for term, formula in _products(atoms):
        if min(term) <= 0:
            continue
        if min(term) > 1 and tuple(x / (x - 1) for x in term) == wanted:
            yield ["/", formula, ["+", formula, -1]]
        for base, inner in ((term, formula), (tuple(map(math.sqrt, term)), ["sqrt", formula])):
            yield from _scaled(wanted, base, inner)
    for first, second in itertools.permutations(atoms, 2):
        if all(second) and tuple(map(operator.truediv, first, second)) == wanted:
            yield ["/", atoms[first], atoms[second]]


def _scaled(wanted: Samples, term: Samples, formula: Formula) -> Iterator[Formula]:
    """`c * term`, `c / term`, `term / c` or `1 / (c * term)`, where `c` is a short decimal."""
    if not wanted[0]:
        return
    ratio, product = wanted[0] / term[0], wanted[0] * term[0]
    forms: list[tuple[float, Callable[[float, float], float], Callable[[Any], Formula]]] = [
        (ratio, lambda c, x: c * x, lambda c: ["*", c, formula]),
        (product, lambda c, x: c / x, lambda c: ["/", c, formula]),
        (1 / ratio, lambda c, x: x / c, lambda c: ["/", formula, c]),
        (1 / product, lambda c, x: 1 / (c * x), lambda c: ["/", 1, ["*", c, formula]]),
    ]
    for estimate, apply, written in forms:
        factor = float(f"{estimate:.12g}")
        if all(apply(factor, x) == y for x, y in zip(term, wanted, strict=True)):
            yield written(literal(factor))
