"""Formulas over sizes as bytecode, and the generated code that runs it, in this process or in a bundle.

A routine is an array of words: a `Routine` header, its registers' initial contents, and its instructions. Its results
are its first registers. A register holds an integer or the bits of a double; the instruction says which.
"""

from __future__ import annotations

import array
import operator
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any

from evenflame._codegen import values
from evenflame._codegen.control import Variable, cases, loop, return_, when
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import F64, I64
from evenflame._codegen.symbolic import RELATIONS, UNARY, Condition, Symbol, in_order
from evenflame._codegen.system import call_function, define

_HIGHEST_POWER = 8
_INSTRUCTION_WORDS = 4  # The opcode, the result's register, and the two operands' registers.

_COMMON: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    # Of equal numbers Python keeps the first, and these keep the second.
    "min": lambda x, y: values.minimum(y, x),
    "max": lambda x, y: values.maximum(y, x),
    **RELATIONS,
}
_OPERATIONS: dict[type, dict[str, Callable[[Any, Any], Any]]] = {
    int: {
        **_COMMON,
        "//": operator.floordiv,
        "%": operator.mod,
        "float": lambda x, _: x.to(F64),
        "copy": lambda x, _: x,
    },
    float: {
        **_COMMON,
        "/": operator.truediv,
        "sqrt": lambda x, _: values.sqrt(x),
        "floor": lambda x, _: values.floor(x).to(I64),
        "ceil": lambda x, _: values.ceil(x).to(I64),
        "trunc": lambda x, _: x.to(I64),
        "round": lambda x, _: values.round_even(x).to(I64),
    },
}
_OPCODES = {key: at for at, key in enumerate((kind, name) for kind, names in _OPERATIONS.items() for name in names)}


class Routine(IntEnum):
    LENGTH = 0
    REGISTERS = 1
    INPUTS = 2
    """How many of the last registers are given by the caller."""


class NoBytecodeError(NotImplementedError):
    """A formula uses a function, such as a logarithm, whose last bit depends on the C library."""


def word_of(number: Any) -> Any:
    """An integer as it is, and a float as its bits."""
    return UNARY["float_bits"](number) if type(number) is float else number


def routine(inputs: Sequence[str], conditions: Iterable[Condition], results: Sequence[Any]) -> array.array[int]:
    """Bytecode that is given the dims named by `inputs`, tests the conditions in order, and computes the results."""
    writer = _Writer(inputs, results)
    for relation, left, right in conditions:
        writer.emit(relation, left, right)
    for position, result in enumerate(results):
        if isinstance(result, Symbol):
            writer.code += _OPCODES[int, "copy"], position, writer.register(result), 0
    return writer.words()


class _Writer:
    def __init__(self, inputs: Sequence[str], results: Sequence[Any]) -> None:
        self.initial = [0 if isinstance(x, Symbol) else word_of(x) for x in results]
        self.code: list[int] = []
        self._inputs = {name: ~at for at, name in enumerate(reversed(inputs))}
        """Counted from the end, until the number of registers is known."""
        self._registers: dict[object, int] = {}
        self._constants: dict[int, int] = {}

    def words(self) -> array.array[int]:
        count = len(self.initial) + len(self._inputs)
        code = [word + count if word < 0 else word for word in self.code]
        length = len(Routine) + len(self.initial) + len(code)
        return array.array("q", [length, count, len(self._inputs), *self.initial, *code])

    def _allocate(self, word: int = 0) -> int:
        self.initial.append(word)
        return len(self.initial) - 1

    def register(self, x: Any) -> int:
        if not isinstance(x, Symbol):
            if (word := word_of(x)) not in self._constants:
                self._constants[word] = self._allocate(word)
            return self._constants[word]
        if x.key not in self._registers:
            for y in in_order([x], self._registers):
                self._registers[y.key] = self._computed(*y.definition)
        return self._registers[x.key]

    def _computed(self, name: str, first: Any, *rest: Any) -> int:
        if name == "dim":
            return self._inputs[first]
        if name == "float_bits":
            return self.register(first)
        if name == "**" and isinstance(first, int) and type(rest[0]) is int and 1 < rest[0] <= _HIGHEST_POWER:
            name, rest = "*", (first,) * (rest[0] - 1)
        result = self.emit(name, first, rest[0] if rest else first)
        for other in rest[1:]:  # Only sums and products of integers have more operands.
            result = self._instruction(int, name, result, self.register(other))
        return result

    def emit(self, name: str, left: Any, right: Any) -> int:
        if isinstance(left, float) or isinstance(right, float) or name in ("/", "sqrt"):
            return self._instruction(float, name, self._float_register(left), self._float_register(right))
        return self._instruction(int, name, self.register(left), self.register(right))

    def _float_register(self, x: Any) -> int:
        if not isinstance(x, Symbol):
            return self.register(float(x))
        register = self.register(x)
        return register if isinstance(x, float) else self._instruction(int, "float", register, register)

    def _instruction(self, kind: type, name: str, left: int, right: int) -> int:
        if (opcode := _OPCODES.get((kind, name))) is None:
            raise NoBytecodeError(f"{name} of a size as a {kind.__name__} can be computed only by Python.")
        result = 0 if name in RELATIONS else self._allocate()
        self.code += opcode, result, left, right
        return result


def define_interpreter() -> None:
    """Define `first_that_holds(routines, count, inputs, registers)` in the open module.

    It runs `count` routines that lie end to end, until one's conditions all hold. It returns that one's position, with
    the results in `registers`, or else -1.
    """
    with define("run_routine", 3) as (words, inputs, registers):
        _run_routine(*(Pointer.at(address, I64) for address in (words, inputs, registers)))
    with define("first_that_holds", 4) as (routines, count, inputs, registers):
        from_start = Variable(0)
        for position in loop(count):
            start = Pointer.at(routines, I64) + from_start.value
            with when(call_function("run_routine", start, inputs, registers) != 0):
                return_(position)
            from_start.value += start[Routine.LENGTH]
        return_(-1)


def _run_routine(words: Pointer, inputs: Pointer, registers: Pointer) -> None:
    own = words[Routine.REGISTERS] - words[Routine.INPUTS]
    for at in loop(own):
        registers[at] = words[len(Routine) + at]
    for at in loop(words[Routine.INPUTS]):
        registers[own + at] = inputs[at]
    by_opcode = {opcode: key for key, opcode in _OPCODES.items()}
    for at in loop(len(Routine) + own, words[Routine.LENGTH], _INSTRUCTION_WORDS):
        target, left, right = words[at + 1], registers[words[at + 2]], registers[words[at + 3]]
        for opcode in cases(words[at], by_opcode):
            kind, name = by_opcode[opcode]
            result = _OPERATIONS[kind][name](*(x.bits_as(F64) if kind is float else x for x in (left, right)))
            if name in RELATIONS:
                with when(~result):
                    return_(0)
            else:
                registers[target] = result.bits_as(I64)
    return_(1)
