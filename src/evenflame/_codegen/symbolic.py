"""Symbolic numbers: stand-ins for sizes, with which ordinary Python arithmetic records a formula.

Each has a `hint`, its value at one example, so that code runs on it as it would on a number. A comparison answers as
it does for the hints, and is recorded as a condition. So whatever the code computed is right at every size that meets
the conditions. Asking for a plain number, as `range` does, fixes the symbol: the condition is that it equals its hint.
"""

from __future__ import annotations

import math
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_LARGEST_EXPONENT = 1024


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > _LARGEST_EXPONENT and isinstance(base, int):
        raise OverflowError(f"{base} ** {exponent} is too large for a size.")
    return base**exponent


def _float_bits(x: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", x))[0])


BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "/": operator.truediv,
    "**": _power,
    "min": min,
    "max": max,
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "float_bits": _float_bits,
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log2", "log10")},
}
OPERATORS: dict[str, Callable[..., Any]] = {**BINARY, **UNARY}
"""The closed grammar of formulas."""

RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}

_UFUNCS = {"add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//", "remainder": "%", "divide": "/"}
_UFUNCS |= {"minimum": "min", "maximum": "max", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}


class Condition(NamedTuple):
    """Something that was true of the hints, and that the recorded code relies on."""

    relation: str
    left: Any
    right: Any

    def negated(self) -> Condition:
        return self._replace(relation=OPPOSITES[self.relation])

    def __str__(self) -> str:
        return f"{text_of(self.left)} {self.relation} {text_of(self.right)}"


def _as_operand(x: Any) -> Any:
    """A symbol or a Python number, or None for anything else, such as a tensor."""
    if type(x) is int or isinstance(x, Symbol):
        return x
    if isinstance(x, float):
        return float(x)
    if type(x) is bool:
        return int(x)
    return _as_operand(x.item()) if isinstance(x, np.generic) else None


def _arithmetic(name: str) -> tuple[Callable[[Symbol, Any], Any], Callable[[Symbol, Any], Any]]:
    def forward(self: Symbol, other: Any) -> Any:
        return NotImplemented if (x := _as_operand(other)) is None else self.tape.apply(name, self, x)

    def reflected(self: Symbol, other: Any) -> Any:
        return NotImplemented if (x := _as_operand(other)) is None else self.tape.apply(name, x, self)

    return forward, reflected


def _comparison(relation: str) -> Callable[[Symbol, Any], Any]:
    def compare(self: Symbol, other: Any) -> Any:
        return NotImplemented if (x := _as_operand(other)) is None else self.tape.compare(relation, self, x)

    return compare


def _on_plain_numbers(apply: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (lambda self, other: apply(fixed(self), other)), (lambda self, other: apply(other, fixed(self)))


class Symbol:
    """A number that stands for a formula.

    `definition` is `("dim", name)`, or one of `OPERATORS` and its operands. Sums and products may have many.
    """

    __slots__ = ("tape", "definition", "hint", "key")

    def __init__(self, tape: Tape, definition: tuple[Any, ...], hint: Any) -> None:
        self.tape = tape
        self.definition = definition
        self.hint = hint
        self.key = object()
        """Stands for this symbol in a table. The symbol itself would be compared, which records a condition."""

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __pow__, __rpow__ = _arithmetic("**")
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return self.tape.compare("!=", self, 0)

    def __int__(self) -> int:
        return int(fixed(sym_int(self)))

    def __float__(self) -> float:
        return float(self.tape.fix(self))

    def __hash__(self) -> int:
        # Our caches of types and plans may miss harmlessly. Elsewhere, `n in {1, 2}` must not silently say no.
        if sys._getframe(1).f_globals.get("__name__", "").startswith(self.tape.hashed_by_identity_in):
            return hash(self.key)
        return hash(self.tape.fix(self))

    def __repr__(self) -> str:
        return self.tape.show(self)

    def __format__(self, spec: str) -> str:
        return format(self.tape.fix(self), spec) if spec else repr(self)

    def __copy__(self) -> Symbol:
        return self

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.hint), (self.tape.fix(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [_as_operand(x) for x in inputs]
        name = _UFUNCS.get(ufunc.__name__)
        if name is None or method != "__call__" or options or any(x is None for x in operands):
            return getattr(ufunc, method)(*map(fixed, inputs), **options)
        result = self.tape.apply(name, *operands)
        return sym_float(result) if name in UNARY and isinstance(operands[0], float) else result


class SymInt(Symbol):
    """A size, or another integer, that may differ from one run of an exported program to the next."""

    __slots__ = ()

    # So that `isinstance(size, int)` holds, while C code still cannot read the hint behind our back.
    __class__ = property(lambda self: int)

    __and__, __rand__ = _on_plain_numbers(operator.and_)
    __or__, __ror__ = _on_plain_numbers(operator.or_)
    __xor__, __rxor__ = _on_plain_numbers(operator.xor)

    def __index__(self) -> int:
        return int(self.tape.fix(self))

    def __lshift__(self, other: int) -> Any:
        return self * (1 << fixed(other))

    def __rlshift__(self, other: int) -> Any:
        return other << fixed(self)

    def __rshift__(self, other: int) -> Any:
        return self // (1 << fixed(other))

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None or digits >= 0 else round(fixed(self), digits)

    __floor__ = __ceil__ = __trunc__ = Symbol.__pos__

    def bit_length(self) -> int:
        """A plain number, on condition that the symbol stays between the same two powers of two."""
        length = int(self.hint).bit_length()
        if not (1 << length >> 1) <= abs(self) < 1 << length:
            raise AssertionError("a hint lies outside its own range")
        return length


class SymFloat(Symbol):
    """A float that follows from sizes, such as `length ** -0.5`."""

    __slots__ = ()

    __class__ = property(lambda self: float)

    def __floor__(self) -> Any:
        return self.tape.apply("floor", self)

    def __ceil__(self) -> Any:
        return self.tape.apply("ceil", self)

    def __trunc__(self) -> Any:
        return self.tape.apply("trunc", self)

    def __round__(self, digits: int | None = None) -> Any:
        return self.tape.apply("round", self) if digits is None else round(fixed(self), digits)

    def is_integer(self) -> bool:
        return bool(math.floor(self) == self)


_INTEGERS = frozenset({int, SymInt})
_KEEPS_INTEGERS = frozenset(BINARY) - {"/", "**"}


class Tape:
    """Records arithmetic and conditions just as they come. `SizeEnvironment` adds algebra."""

    hashed_by_identity_in: tuple[str, ...] = (
        "evenflame._core.",
        "evenflame._compiler.",
        "evenflame._codegen.buffers",
        "evenflame._codegen.plan",
        "evenflame._ops.views",
    )
    ignores_ones = False
    """Whether questions about layout assume that no symbol is 1, and record nothing."""

    def __init__(self) -> None:
        self.conditions: list[Condition] = []
        self.is_open = True
        """Once recording has ended, a symbol that someone kept behaves as its hint."""
        self._results: dict[tuple[Any, ...], Any] = {}

    def symbol(self, name: str, hint: float) -> Any:
        return self._new(("dim", name), hint)

    def _new(self, definition: tuple[Any, ...], hint: float) -> Any:
        return (SymInt if type(hint) is int else SymFloat)(self, definition, hint)

    def close(self) -> None:
        self.is_open = False
        self._results.clear()

    def apply(self, name: str, *operands: Any) -> Any:
        return self._once(self._applied, name, operands) if self.is_open else OPERATORS[name](*map(fixed, operands))

    def compare(self, relation: str, *sides: Any) -> bool:
        if not self.is_open:
            return RELATIONS[relation](*map(fixed, sides))
        answer: bool = self._once(self._compared, relation, sides)
        return answer

    def _once(self, work: Callable[..., Any], name: str, operands: Sequence[Any]) -> Any:
        """There are one or two operands. Planning spends much of its time here, so this builds no list."""
        first, last = operands[0], operands[-1]
        key = (
            name,
            first if type(first) is int else first.hex() if type(first) is float else first.key,
            last if type(last) is int else last.hex() if type(last) is float else last.key,
        )
        if (result := self._results.get(key)) is None:
            if getattr(first, "tape", self) is not self or getattr(last, "tape", self) is not self:
                operands = [fixed(x) if isinstance(x, Symbol) and x.tape is not self else x for x in operands]
            result = self._results[key] = work(name, *operands)
        return result

    def _applied(self, name: str, *operands: Any) -> Any:
        first, last = operands[0], operands[-1]
        if name in ("//", "%", "/") and last == 0:
            raise ZeroDivisionError("division by zero")
        if name in _KEEPS_INTEGERS and type(first) in _INTEGERS and type(last) in _INTEGERS:
            return self._integer_applied(name, first, last, BINARY[name](typical(first), typical(last)))
        if name == "**" and (first < 0 if isinstance(last, float) else last < 0):
            # The result's type depends on these signs.
            return fixed(first) ** fixed(last) if isinstance(last, float) else sym_float(first) ** last
        if name in ("min", "max") and isinstance(first, float) != isinstance(last, float):
            return OPERATORS[name](first, last)
        hint = OPERATORS[name](*map(typical, operands))
        if type(hint) is int and name in BINARY:
            return self._integer_applied(name, first, last, hint)
        return self._new((name, *operands), hint) if any(map(is_symbolic, operands)) else hint

    def _integer_applied(self, name: str, left: Any, right: Any, hint: int) -> Any:
        if name in ("+", "*") and type(left) is int:
            left, right = right, left
        if type(right) is int and (name, right) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
            return left
        if type(right) is int and (name, right) in (("*", 0), ("%", 1)):
            return 0
        return self._new((name, left, right), hint)

    def _compared(self, relation: str, left: Any, right: Any) -> bool:
        answer = RELATIONS[relation](typical(left), typical(right))
        if left is not right or isinstance(left, float):
            self.conditions.append(Condition(relation if answer else OPPOSITES[relation], left, right))
        return answer

    def fix(self, x: Symbol) -> Any:
        """The hint, on condition that the symbol equals it."""
        if self.is_open:
            self.compare("==", x, x.hint)
        return x.hint

    def knows_equal(self, left: Any, right: Any) -> bool:
        return bool(left == right)

    def show(self, x: Symbol) -> str:
        return repr(self.fix(x))


def is_symbolic(x: Any) -> bool:
    return isinstance(x, Symbol)


def typical(x: Any) -> Any:
    """The value at the example, with no condition. Only for choices that are right at any size, such as a tile's."""
    return x.hint if isinstance(x, Symbol) else x


def fixed(x: Any) -> Any:
    """A plain number. What is being recorded then holds for this value alone."""
    return x.tape.fix(x) if isinstance(x, Symbol) else x


def known_equal(left: Any, right: Any) -> bool:
    """Whether two sizes are equal whatever the symbols are. For shortcuts, where a wrong "no" does no harm."""
    if type(left) is type(right) is int:
        return left == right
    symbol = left if isinstance(left, Symbol) else right
    return left is right or bool(symbol.tape.knows_equal(left, right) if isinstance(symbol, Symbol) else left == right)


def all_known_equal(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(known_equal, these, those))


def applied(name: str, *operands: Any) -> Any:
    """One of `OPERATORS`, on symbols or on plain numbers."""
    for x in operands:
        if isinstance(x, Symbol):
            return x.tape.apply(name, *map(_as_operand, operands))
    return OPERATORS[name](*operands)


def sym_min(a: Any, b: Any) -> Any:
    """Return the lesser of two numbers. With a dynamic size, that is a formula where `min` would be a branch."""
    if type(a) is type(b) is int:
        return a if a <= b else b
    return applied("min", a, b)


def sym_max(a: Any, b: Any) -> Any:
    """Return the greater of two numbers. With a dynamic size, that is a formula where `max` would be a branch."""
    if type(a) is type(b) is int:
        return a if a >= b else b
    return applied("max", a, b)


def _number_in(x: Any) -> Any:
    """While a program is exported, the one element of a tensor may be a symbol too."""
    return x._only_element() if hasattr(type(x), "_only_element") else x


def sym_int(a: Any) -> Any:
    """Return `int(a)`, without fixing a dynamic size."""
    if type(a) is int:
        return a
    a = _number_in(a)
    return math.trunc(a) if is_symbolic(a) else int(a)


def sym_float(a: Any) -> Any:
    """Return `float(a)`, without fixing a dynamic size."""
    if not isinstance(a := _number_in(a), Symbol):
        return float(a)
    return applied("float", a) if type(a) is SymInt else a


def sym_sqrt(a: Any) -> Any:
    """Return `math.sqrt(a)`, without fixing a dynamic size."""
    return applied("sqrt", a)


def as_index(x: Any) -> int:
    """`operator.index`, without fixing a symbol."""
    if type(x) is int or type(x) is SymInt:
        return x  # type: ignore[return-value]
    return x._index() if hasattr(type(x), "_index") else operator.index(x)


def names_in(numbers: Iterable[Any]) -> list[str]:
    """The dims that some numbers depend on."""
    return [x.definition[1] for x in in_order(numbers) if x.definition[0] == "dim"]


def in_order(numbers: Iterable[Any], done: Any = ()) -> list[Symbol]:
    """The symbols that some numbers are made from, each after its operands, but for those whose keys are `done`."""
    found: dict[object, Symbol] = {}
    stack = [(x, False) for x in numbers if isinstance(x, Symbol)][::-1]
    while stack:
        x, is_ready = stack.pop()
        if is_ready:
            found[x.key] = x
        elif x.key not in found and x.key not in done:
            stack.append((x, True))
            stack += [(y, False) for y in x.definition[:0:-1] if isinstance(y, Symbol)]
    return list(found.values())


def substituted(x: Any, sizes: Mapping[str, Any], known: dict[object, Any]) -> Any:
    """A number's value, given each dim's, which may be another tape's symbol. `known` keeps values between calls."""
    if not isinstance(x, Symbol):
        return x
    for y in () if x.key in known else in_order([x], known):
        name, *operands = y.definition
        value, *rest = (sizes[z] if name == "dim" else known[z.key] if isinstance(z, Symbol) else z for z in operands)
        for other in rest:
            value = applied(name, value, other)
        known[y.key] = applied(name, value) if name in UNARY else value
    return known[x.key]


def text_of(x: Any, is_operand: bool = False) -> str:
    """A formula as Python would write it, with the user's names for the dims."""
    if not isinstance(x, Symbol):
        return repr(x)
    name, *operands = x.definition
    if name == "dim":
        return str(operands[0])
    if name.isidentifier():
        return f"{name}({', '.join(map(text_of, operands))})"
    parts = [text_of(y, name != "+" or not (isinstance(y, Symbol) and y.definition[0] == "*")) for y in operands]
    text = "*".join(parts) if name == "*" else f" {name} ".join(parts)
    text = text.replace("+ -1*", "- ").replace("+ -", "- ")
    return f"({text})" if is_operand else text


class Evaluator:
    """Formulas as a flat list of steps. Given each dim's size, it returns them, or None if a condition fails."""

    def __init__(self, conditions: Iterable[Condition], numbers: Sequence[Any]) -> None:
        self._start: list[Any] = []
        """The registers before a run: constants, and places for the rest."""
        self._dims: list[tuple[int, str]] = []
        self._steps: list[tuple[Callable[[Any, Any], Any], int, int, int]] = []
        """A function, its operands' registers, and the result's, or -1 for a condition."""
        self._registers: dict[Any, int] = {}
        for relation, left, right in conditions:
            self._steps.append((RELATIONS[relation], self._register(left), self._register(right), -1))
        self._results = [self._register(x) for x in numbers]
        self._registers.clear()

    def _allocate(self, value: Any = None) -> int:
        self._start.append(value)
        return len(self._start) - 1

    def _register(self, x: Any) -> int:
        if not isinstance(x, Symbol):
            return self._allocate(x)
        registers = self._registers
        for y in () if x.key in registers else in_order([x], registers):
            name, first, *rest = y.definition
            result = registers[y.key] = self._allocate()
            if name == "dim":
                self._dims.append((result, first))
                continue
            left = self._register(first)
            if name in UNARY:
                self._steps.append((_IGNORING_SECOND[name], left, left, result))
            for other in rest:
                self._steps.append((BINARY[name], left, self._register(other), result))
                left = result
        return registers[x.key]

    def __call__(self, sizes: Mapping[str, Any]) -> list[Any] | None:
        values = self._start.copy()
        for register, name in self._dims:
            values[register] = sizes[name]
        for function, left, right, result in self._steps:
            if result >= 0:
                values[result] = function(values[left], values[right])
            elif not function(values[left], values[right]):
                return None
        return [values[register] for register in self._results]


def _ignoring_second(function: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, _: function(x)


_IGNORING_SECOND = {name: _ignoring_second(function) for name, function in UNARY.items()}
