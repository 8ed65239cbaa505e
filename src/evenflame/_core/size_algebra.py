"""Algebra on symbolic sizes: normal forms, ranges, and what follows from the conditions so far.

An integer is kept as a polynomial over atoms, which are dims and operations that do not expand, such as `n // 2`. Equal
polynomials are one object. A comparison that the ranges settle records nothing. Failing to settle one is never wrong:
it only leaves a condition that is checked on each call.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from evenflame._codegen.symbolic import (
    OPERATORS,
    OPPOSITES,
    RELATIONS,
    UNARY,
    Condition,
    Symbol,
    SymInt,
    Tape,
    in_order,
    is_symbolic,
    names_in,
    text_of,
    typical,
)

Interval = tuple[Any, Any]
Polynomial = dict[tuple[int, ...], int]
"""From a product of atoms, as their sorted numbers, to its coefficient. The empty product is the constant."""

NO_LIMIT = 1 << 40
"""The most that a size may be when nothing else bounds it."""

_USUAL_DATA_HINT = 2
_HUGE = 1 << 400
_ANYTHING = -_HUGE, _HUGE
_LARGEST_EXACT_RATIO = 1 << 10  # A size times such a fraction of a power of two is not rounded.
_HIGHEST_EXPANDED_POWER = 4


class Decision(NamedTuple):
    """A condition, and what was known just before it."""

    condition: Condition
    ranges: dict[str, Interval]
    solved: dict[str, Any]
    """The dims that equal a formula of others."""
    is_fix: bool
    origin: Any
    """What `find_origin` returned."""


class SizeEnvironment(Tape):
    """The dims of one trace. With `ignores_ones`, layouts are worked out as if no dim were 1."""

    hashed_by_identity_in = ("evenflame.",)

    def __init__(self, *, ignores_ones: bool = True) -> None:
        super().__init__()
        self.ignores_ones = ignores_ones
        self.ranges: dict[str, Interval] = {}
        self.dims: dict[str, Any] = {}
        self.data_dims: list[str] = []
        """Those that a graph reads from its tensors, in order. None is known before it has been read."""
        self.data_hints: Mapping[str, Any] = {}
        """The hints to give them, where the usual ones are not wanted."""
        self.decisions: list[Decision] = []
        self.finals: dict[str, Any] = {}
        """Once recording has ended, each dim in its simplest form."""
        self.find_origin: Callable[[bool], Any] | None = None
        """Called for each new condition, from where it arises, and told whether it fixes a size."""
        self._atoms: list[Any] = []
        self._atoms_by_definition: dict[tuple[Any, ...], Any] = {}
        self._polynomials: dict[object, Polynomial] = {}
        self._by_polynomial: dict[frozenset[Any], Any] = {}
        self._replacements: dict[object, Any] = {}
        self._facts: dict[object, Interval] = {}
        self._excluded: set[tuple[object, int]] = set()
        self._is_fixing = False
        self._forget()

    def _forget(self) -> None:
        self._simplified: dict[object, Any] = {}
        self._bounds = Bounds(self, self.ranges, self._facts)

    def symbol(self, name: str, hint: float, least: int = 1, most: int | None = None) -> Any:
        """A new dim. One whose hint is a float has no range."""
        if type(hint) is int:
            self.ranges[name] = least, NO_LIMIT if most is None else most
        self.dims[name] = self._atom(("dim", name), hint) if type(hint) is int else super().symbol(name, hint)
        return self.dims[name]

    def data_symbol(self, kind: type, least: int = -NO_LIMIT, most: Any = NO_LIMIT) -> Any:
        """A new dim for an int or a float that is read from a tensor. `most` may be a symbol."""
        name = f"u{len(self.data_dims)}"
        while name in self.dims:
            name += "_"
        self.data_dims.append(name)
        if kind is float:
            return self.symbol(name, float(self.data_hints.get(name, 0.5)))
        highest = max(min(self.bounds(most)[1], NO_LIMIT), least)
        hint = int(self.data_hints.get(name, min(_USUAL_DATA_HINT, typical(most))))
        return self.symbol(name, min(max(hint, least), highest), least, highest)

    def _known_since(self, x: Any) -> int:
        """How many dims must have been read from data before a number is known."""
        return max((self.data_dims.index(name) + 1 for name in names_in([x]) if name in self.data_dims), default=0)

    def show(self, x: Symbol) -> str:
        return text_of(x)

    def polynomial(self, x: Any) -> Polynomial:
        if not is_symbolic(x):
            return {(): x} if x else {}
        return self._polynomials[x.key]

    def atom(self, number: int) -> Any:
        return self._atoms[number]

    def bounds(self, x: Any) -> Interval:
        """The least and the most that a number can be."""
        return self._bounds.of(self.simplified(x))

    def _atom(self, definition: tuple[Any, ...], hint: int) -> Any:
        key = tuple(x.key if is_symbolic(x) else x for x in definition)
        if (atom := self._atoms_by_definition.get(key)) is None:
            atom = self._atoms_by_definition[key] = SymInt(self, definition, hint)
            terms = self._polynomials[atom.key] = {(len(self._atoms),): 1}
            self._by_polynomial[frozenset(terms.items())] = atom
            self._atoms.append(atom)
        return atom

    def _new(self, definition: tuple[Any, ...], hint: float) -> Any:
        if type(hint) is not int:
            return super()._new(definition, hint)
        name, *operands = definition
        if name in ("floor", "ceil", "trunc") and (ratio := _as_ratio(operands[0])) is not None:
            top, bottom = ratio
            rounds_down = name == "floor" or (name == "trunc" and (top >= 0) == (bottom > 0))
            return top // bottom if rounds_down else -(-top // bottom)
        return self._atom(definition, hint)

    def _number(self, terms: Polynomial) -> Any:
        terms = {product: factor for product, factor in terms.items() if factor}
        if terms.keys() <= {()}:
            return terms.get((), 0)
        if (known := self._by_polynomial.get(key := frozenset(terms.items()))) is not None:
            return known
        ordered = sorted(terms, key=lambda product: (not product, terms[product] < 0, product))
        if len(terms) > 1:
            parts = [self._number({product: terms[product]}) for product in ordered]
            made = SymInt(self, ("+", *parts), sum(map(typical, parts)))
        else:
            parts = [*([terms[ordered[0]]] * (terms[ordered[0]] != 1)), *map(self.atom, ordered[0])]
            made = SymInt(self, ("*", *parts), math.prod(map(typical, parts)))
        self._polynomials[made.key], self._by_polynomial[key] = terms, made
        return made

    def _applied(self, name: str, *operands: Any) -> Any:
        return super()._applied(name, *map(self.simplified, operands))

    def _integer_applied(self, name: str, left: Any, right: Any, hint: int) -> Any:
        if not is_symbolic(left) and not is_symbolic(right):
            return hint
        if name in ("+", "-"):
            return self._number(_sum(self.polynomial(left), self.polynomial(right), 1 if name == "+" else -1))
        if name == "*":
            return self._number(_product(self.polynomial(left), self.polynomial(right)))
        if name in ("//", "%"):
            return self._divided(name, left, right)
        if name == "**" and type(right) is int and right <= _HIGHEST_EXPANDED_POWER:
            return math.prod([left] * right)
        if name in ("min", "max"):
            least, most = self._bounds.of(self._integer_applied("-", left, right, 0))
            if most <= 0 or least >= 0:
                return left if (most <= 0) == (name == "min") else right
        return self._atom((name, left, right), hint)

    def _divided(self, name: str, top: Any, bottom: Any) -> Any:
        """Terms that the divisor goes into come out of the division, and the rest stays as an atom."""
        if type(bottom) is int and bottom < 0:
            return -top // -bottom if name == "//" else -(-top % -bottom)
        whole, rest = _quotient(self.polynomial(top), self.polynomial(bottom))
        left = self._number(rest)
        least, most = self._bounds.of(left)
        if not rest or (
            least >= 0
            and self._bounds.of(self._integer_applied("-", left, bottom, typical(left) - typical(bottom)))[1] < 0
        ):
            return self._number(whole) if name == "//" else left
        if name == "%":
            return self._atom(("%", left, bottom), typical(left) % typical(bottom))
        if type(bottom) is int:
            if least // bottom == most // bottom:
                return self._number(_sum(whole, {(): least // bottom}))
            common = math.gcd(bottom, *(factor for product, factor in rest.items() if product))
            rest, bottom = {product: factor // common for product, factor in rest.items()}, bottom // common
            inner = self._number({**rest, (): 0})
            if inner.definition[0] == "//" and type(first := inner.definition[2]) is int and first > 0:
                return self._number(whole) + (inner.definition[1] + rest.get((), 0) * first) // (first * bottom)
            left = self._number(rest)
        atom = self._atom(("//", left, bottom), typical(left) // typical(bottom))
        return self._number(_sum(whole, self.polynomial(atom)))

    def simplified(self, x: Any) -> Any:
        """The same number in its simplest form, given the conditions so far."""
        if type(x) is not SymInt or not self.is_open:
            return x
        if (known := self._simplified.get(x.key)) is None:
            self._simplified[x.key] = x  # Ends a cycle among the replacements.
            known = self._simplified[x.key] = self._rebuilt(x)
        return known

    def _rebuilt(self, x: SymInt) -> Any:
        if x.key in self._replacements:
            return self.simplified(self._replacements[x.key])
        least, most = self._bounds.of(x)
        name, *operands = x.definition
        if least == most:
            return least
        if name == "dim" or name in UNARY or not self.decisions:
            return x
        hinted = OPERATORS[name]
        rebuilt = functools.reduce(
            lambda left, right: self._integer_applied(name, left, right, hinted(typical(left), typical(right))),
            map(self.simplified, operands),
        )
        return x if rebuilt is x else self.simplified(rebuilt)

    def knows_equal(self, left: Any, right: Any) -> bool:
        if not self.ignores_ones or not self.is_open:
            return bool(left == right)
        left, right = self.simplified(left), self.simplified(right)
        return left is right or (type(left) is type(right) is int and left == right)

    def are_equal(self, first: str, second: str) -> bool:
        """Whether the conditions made two dims equal. It may be asked after recording has ended."""
        return text_of(self.finals[first]) == text_of(self.finals[second])

    def close(self) -> None:
        if self.is_open:
            self.finals = {name: self.simplified(x) for name, x in self.dims.items()}
        super().close()

    def fix(self, x: Symbol) -> Any:
        if self.is_open and is_symbolic(self.simplified(x)):
            self._is_fixing = True
            try:
                self._compared("==", x, x.hint)
            finally:
                self._is_fixing = False
        return x.hint

    def _compared(self, relation: str, left: Any, right: Any) -> bool:
        answer = RELATIONS[relation](typical(left), typical(right))
        condition = Condition(relation if answer else OPPOSITES[relation], *map(self.simplified, (left, right)))
        if self._bounds.settles(condition) is None:
            if isinstance(left, float) or isinstance(right, float):
                self._record(condition)
            else:
                self._learn(condition)
        return answer

    def _record(self, condition: Condition) -> None:
        origin = self.find_origin(self._is_fixing) if self.find_origin else None
        solved = {name: self.simplified(x) for name, x in self.dims.items() if x.key in self._replacements}
        self.decisions.append(Decision(condition, dict(self.ranges), solved, self._is_fixing, origin))
        self.conditions.append(condition)
        self.ranges.update(self.narrowed(self.ranges, condition) or {})
        self._forget()

    def _learn(self, condition: Condition) -> None:
        """Record a condition on integers, unless an earlier one says the same, and draw what follows from it."""
        relation, left, right = condition
        terms = _sum(self.polynomial(left), self.polynomial(right), -1)
        constant = terms.pop((), 0)
        core, scale = self.primitive_part(terms)
        if scale < 0:
            relation = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}.get(relation, relation)
        # The condition is now `core relation edge + fraction`, with the fraction in [0, 1).
        edge, has_fraction = -constant // scale, constant % scale != 0
        if relation == "!=" and (has_fraction or (core.key, edge) in self._excluded):
            return
        least, most = self._bounds.of(core)
        self._record(condition)
        if relation == "!=":
            self._excluded.add((core.key, edge))
            least, most = least + (least == edge), most - (most == edge)
        if relation in ("==", ">=", ">"):
            least = max(least, edge + (relation == ">" or has_fraction))
        if relation in ("==", "<=", "<"):
            most = min(most, edge - (relation == "<" and not has_fraction))
        self._facts[core.key] = least, most
        if least == most:
            self._solve(_sum(self.polynomial(core), {(): least}, -1))
        self._forget()

    def primitive_part(self, terms: Polynomial) -> tuple[Any, int]:
        """A polynomial without a constant as `scale * core`, with one `core` for all its multiples."""
        scale = math.gcd(*terms.values()) * (1 if terms[min(terms)] > 0 else -1)
        return self._number({product: factor // scale for product, factor in terms.items()}), scale

    def _solve(self, zero: Polynomial) -> None:
        """Replace one atom of an equation by the rest, if one stands alone."""
        choices = []
        for product, factor in zero.items():
            if len(product) == 1 and abs(factor) == 1:
                atom = self.atom(product[0])
                rest = {other: -value * factor for other, value in zero.items() if other != product}
                if self.data_dims and self._known_since(self._number(rest)) > self._known_since(atom):
                    continue
                if not any(x is atom for x in in_order([self._number(rest)])):
                    is_a_sum = all(value > 0 for other, value in rest.items() if other)
                    choices.append(((atom.definition[0] != "dim", is_a_sum, product), atom, rest))
        if choices:
            _, atom, rest = max(choices, key=lambda choice: choice[0])
            self._replacements[atom.key] = self._number(rest)

    def narrowed(self, ranges: Mapping[str, Interval], condition: Condition) -> dict[str, Interval] | None:
        """The ranges without the ends in which a condition cannot hold, or None if it holds nowhere."""
        ranges = dict(ranges)

        def fails(name: str, least: int, most: int) -> bool:
            return Bounds(self, ranges | {name: (least, most)}, {}).settles(condition) is False

        for name in (name for name in names_in(condition[1:]) if name in ranges):
            least, most = ranges[name]
            least += _longest(lambda count: fails(name, least, least + count - 1), most - least + 1)  # noqa: B023
            if least > most:
                return None
            most -= _longest(lambda count: fails(name, most - count + 1, most), most - least)  # noqa: B023
            ranges[name] = least, most
        return ranges

    def conditions_beyond_ranges(self) -> list[Condition]:
        """Those that the narrowed ranges do not already imply."""
        bounds = Bounds(self, self.ranges, {})
        return [x for x in self.conditions if bounds.settles(x) is None]


def _longest(holds: Callable[[int], bool], most: int) -> int:
    """The greatest count up to `most` for which something holds, found by doubling and then halving. It may be 0."""
    good, bad = 0, 1
    while bad <= most and holds(bad):
        good, bad = bad, 16 * bad
    bad = min(bad, most + 1)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


def _sum(left: Polynomial, right: Polynomial, sign: int = 1) -> Polynomial:
    total = dict(left)
    for product, factor in right.items():
        total[product] = total.get(product, 0) + sign * factor
    return {product: factor for product, factor in total.items() if factor}


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for (first, x), (second, y) in itertools.product(left.items(), right.items()):
        product = tuple(sorted(first + second))
        total[product] = total.get(product, 0) + x * y
    return total


def _quotient(top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
    """`whole` and `rest` such that `top == whole * bottom + rest`."""
    if bottom.keys() == {()}:
        divisor = bottom[()]
        whole = {product: x // divisor for product, x in top.items() if not product or x % divisor == 0}
        return whole, _sum(top, _product(whole, bottom), -1)

    def degree(product: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        return len(product), product[::-1]

    leading, whole, rest = max(bottom, key=degree), {}, top
    while rest:
        product = max(rest, key=degree)
        others = list(product)
        for atom in leading:
            if atom not in others:
                return {}, top
            others.remove(atom)
        if rest[product] % bottom[leading]:
            return {}, top
        term = {tuple(others): rest[product] // bottom[leading]}
        whole, rest = _sum(whole, term), _sum(rest, _product(term, bottom), -1)
    return whole, {}


def _as_ratio(x: Any) -> tuple[Any, Any] | None:
    """A float as a ratio of integers, where rounding it to a float cannot have carried it across a whole number."""
    name, *operands = x.definition
    if name == "float":
        return operands[0], 1
    if name == "/" and not any(isinstance(y, float) for y in operands):
        return operands[0], operands[1]
    if name == "*" and type(operands[0]) is float:
        operands.reverse()
    if name in ("*", "/") and type(size := operands[0]) is SymInt and type(scale := operands[1]) is float:
        top, bottom = scale.as_integer_ratio() if math.isfinite(scale) else (_HUGE, 1)
        if max(abs(top), bottom) <= _LARGEST_EXACT_RATIO:
            return (size * top, bottom) if name == "*" else (size * bottom, top)
    return None


class Bounds:
    """Interval arithmetic, for dims within `ranges`. `facts` bounds some polynomials, by their keys."""

    def __init__(
        self, environment: SizeEnvironment, ranges: Mapping[str, Interval], facts: Mapping[object, Interval]
    ) -> None:
        self._environment, self._ranges, self._facts = environment, ranges, facts
        self._known: dict[object, Interval] = {}

    def settles(self, condition: Condition) -> bool | None:
        """Whether the condition holds, if that is the same everywhere."""
        relation, left, right = condition
        if isinstance(left, float) or isinstance(right, float):
            (least, most), (low, high) = self.of(left), self.of(right)
            if _ANYTHING in ((least, most), (low, high)):
                return None
        else:
            polynomial = self._environment.polynomial
            least, most = self._of_polynomial(_sum(polynomial(left), polynomial(right), -1))
            low = high = 0
        if relation in ("==", "!="):
            if most < low or high < least:
                return relation == "!="
            return relation == "==" if least == most == low == high else None
        at_one_end, at_the_other = RELATIONS[relation](least, high), RELATIONS[relation](most, low)
        return at_one_end if at_one_end == at_the_other else None

    def of(self, x: Any) -> Interval:
        if not is_symbolic(x):
            return x, x
        if (known := self._known.get(x.key)) is None:
            name = x.definition[0]
            if type(x) is SymInt and name in ("+", "*"):
                known = self._of_polynomial(self._environment.polynomial(x))
            else:
                known = _within(self._of_operation(*x.definition), self._facts.get(x.key, _ANYTHING))
            self._known[x.key] = known
        return known

    def _of_operation(self, name: str, *operands: Any) -> Interval:
        if name == "dim":
            return self._ranges.get(operands[0], _ANYTHING)
        intervals = list(map(self.of, operands))
        (least, most), (low, high) = intervals[0], intervals[-1]
        if _ANYTHING in intervals or (name in ("//", "/", "%") and low <= 0 <= high):
            return _ANYTHING
        if name == "%" and low > 0 and not any(isinstance(x, float) for x in operands):
            is_one_turn = low == high and least // low == most // low
            return (least % low, most % low) if is_one_turn else (0, high - 1)
        if name in ("%", "float_bits") or (name == "**" and least <= 0):
            return _ANYTHING
        # Every other operation is monotonic in each operand, so its extremes are at the corners.
        try:
            corners = [OPERATORS[name](*corner) for corner in itertools.product(*intervals)]
        except (ArithmeticError, ValueError):
            return _ANYTHING
        return (min(corners), max(corners)) if all(abs(x) < _HUGE for x in corners) else _ANYTHING

    def _without_rounding(self, terms: Polynomial) -> Interval:
        """Writing `n // 2` as `n / 2` less a remainder lets terms cancel, as in the padding `2*((n + 1) // 2) - n`."""
        environment, scale, least, most = self._environment, 1, 0, 0
        while quotients := [x for x in terms if len(x) == 1 and _is_plain_quotient(environment.atom(x[0]))]:
            _, top, divisor = environment.atom((product := max(quotients))[0]).definition
            factor, remainders = terms[product], (0, -terms[product] * (divisor - 1))
            others = {x: value * divisor for x, value in terms.items() if x != product}
            terms = _sum(others, environment.polynomial(top), factor)
            scale, least, most = scale * divisor, least * divisor + min(remainders), most * divisor + max(remainders)
        if scale == 1:
            return _ANYTHING
        low, high = _of_terms(terms, {number: self.of(environment.atom(number)) for x in terms for number in x})
        return -(-(low + least) // scale), (high + most) // scale

    def _of_polynomial(self, terms: Polynomial) -> Interval:
        atom = self._environment.atom
        intervals = {number: self.of(atom(number)) for product in terms for number in product}
        found = _of_terms(terms, intervals)
        if len(intervals) > 1 and len(terms) > 1 and found[0] < 0 < found[1]:
            # Counting each atom from its least value lets terms cancel, as in `batch*n - n`.
            shifted: Polynomial = {}
            for product, factor in terms.items():
                moved = ({(number,): 1, (): intervals[number][0]} for number in product)
                shifted = _sum(shifted, functools.reduce(_product, moved, {(): factor}))
            found = _within(
                found, _of_terms(shifted, {at: (0, most - least) for at, (least, most) in intervals.items()})
            )
        if len(intervals) > 1 and len(terms) > 1:
            found = _within(found, self._without_rounding(terms))
        if self._facts and intervals:
            core, scale = self._environment.primitive_part({x: factor for x, factor in terms.items() if x})
            if core.key in self._facts:
                least, most = sorted(scale * end + terms.get((), 0) for end in self._facts[core.key])
                found = _within(found, (least, most))
        return found


def _is_plain_quotient(atom: SymInt) -> bool:
    return bool(atom.definition[0] == "//" and type(atom.definition[2]) is int and atom.definition[2] > 0)


def _of_terms(terms: Polynomial, intervals: Mapping[int, Interval]) -> Interval:
    total_least = total_most = 0
    for product, factor in terms.items():
        least = most = factor
        for number in product:
            corners = [x * y for x in (least, most) for y in intervals[number]]
            least, most = min(corners), max(corners)
        total_least, total_most = total_least + least, total_most + most
    return total_least, total_most


def _within(first: Interval, second: Interval) -> Interval:
    return max(first[0], second[0]), min(first[1], second[1])
