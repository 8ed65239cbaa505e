"""Formulas over sizes against Python's own arithmetic: as simplified, as bounded, and as bytecode."""

import array
import itertools
import math
import random

from evenflame._codegen.bytecode import Routine, routine, word_of
from evenflame._codegen.relocation import address_of, builtins
from evenflame._codegen.symbolic import Evaluator, sym_max, sym_min
from evenflame._core.size_algebra import SizeEnvironment

STEPS = (
    lambda x, y, k: x + y,
    lambda x, y, k: x - k * y,
    lambda x, y, k: x * y,
    lambda x, y, k: (x + k) // (k + 1) * k - y,
    lambda x, y, k: -(-x // k),
    lambda x, y, k: x % (k + 2),
    lambda x, y, k: x // sym_max(y, 1),
    lambda x, y, k: sym_min(x, y + k),
    lambda x, y, k: math.ceil(x / k) + math.floor(y * 0.3),
    lambda x, y, k: x + 1 if x > y else y,
    lambda x, y, k: y if x % k == 0 else x,
)
SIZES = list(itertools.product((1, 2, 3, 7, 8, 30), (1, 4, 5, 7, 19)))


def computed(seed, *numbers):
    chooser, numbers = random.Random(seed), list(numbers)
    for _ in range(6):
        step = chooser.choice(STEPS)
        numbers.append(step(chooser.choice(numbers[-2:]), chooser.choice(numbers), chooser.randrange(1, 5)))
    return [*numbers, numbers[-1] / 7]


def test_a_formula_is_right_wherever_its_conditions_hold():
    covered = 0
    for seed in range(150):
        environment = SizeEnvironment()
        symbols = computed(seed, environment.symbol("a", 7, 1, 30), environment.symbol("b", 5))
        formulas, bounds = list(map(environment.simplified, symbols)), list(map(environment.bounds, symbols[:-1]))
        evaluate = Evaluator(environment.conditions, formulas)
        code = routine(["a", "b"], environment.conditions, formulas)
        for a, b in SIZES:
            inputs, registers = array.array("q", [a, b]), array.array("q", [0] * code[Routine.REGISTERS])
            found = builtins().first_that_holds(address_of(code), 1, address_of(inputs), address_of(registers))
            values = evaluate({"a": a, "b": b})
            assert (values is None) == (found < 0)
            if values is not None:
                covered += 1
                assert values == computed(seed, a, b), (seed, a, b)
                assert list(registers[: len(values)]) == list(map(word_of, values)), (seed, a, b)
                assert all(least <= x <= most for x, (least, most) in zip(values, bounds, strict=False)), (seed, a, b)
    assert covered > 2000
