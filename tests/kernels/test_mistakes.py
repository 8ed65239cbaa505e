"""A kernel that would compile to something other than what it says is refused, with its line and the fix."""

import inspect

import numpy as np
import pytest

from evenflame._codegen.buffers import Argument, Buffer
from evenflame._codegen.builder import F32, Plan, Variable, branches, constant, kernel, loop, spans, subroutine, when
from evenflame._codegen.mistakes import KernelError
from evenflame._codegen.program import Program
from evenflame._codegen.targets import host_target


def run(body):
    x, out = np.arange(1, 6, dtype=np.float32), np.zeros(5, np.float32)
    plan = Plan(host_target())
    plan.launch(kernel(body)(*(Buffer(Argument(at), F32, (5,), (1,)) for at in range(2)), 5))
    Program(plan, 2).run(x.ctypes.data, out.ctypes.data)
    return out.tolist()


def carried(x, out, count):
    total = constant(0, F32)
    for i in loop(count):
        total = total + x[i]  # Here.
        out[i] = total


def carried_number(x, out, count):
    place = 0
    for i in loop(count):
        out[place] = x[i]  # Here.
        place += 2


def every_other(count):
    for i in loop(0, count, 2):
        yield i + 0


def carried_through_a_generator(x, out, count):
    for i in every_other(count):
        out[i] = x[0]  # Here.
        x = x + 1


def carried_over_spans(x, out, count):
    total = 0.0
    for span in spans(count, lanes=4):
        total += x[span]  # Here.
    out[0] = total.lane(0)


def broken_out_of(x, out, count):
    for i in loop(count):  # Here.
        out[i] = x[i]
        break


def returned_from(x, out, count):
    for _ in loop(count):
        for is_long in branches(count > 3):  # Here.
            out[0] = float(is_long)
            return


def used_after_loop(x, out, count):
    for i in loop(count):
        last = x[i]
    out[0] = last  # Here.


def used_after_branch(x, out, count):
    with when(count > 3):
        out = out + 1
    out[0] = x[0]  # Here.


def captured_by_subroutine(x, out, count):
    first = x[0]

    @subroutine
    def store(place):
        place[0] = first  # Here.

    store(out)


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        (carried, "total = Variable"),
        (carried_number, "place = Variable"),
        (carried_through_a_generator, "x = Variable"),
        (carried_over_spans, "total = Variable"),
        (broken_out_of, "repeat_while"),
        (returned_from, "when"),
        (used_after_loop, "before the loop"),
        (used_after_branch, "before the branch"),
        (captured_by_subroutine, "argument"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_fix(body, fix):
    lines, first = inspect.getsourcelines(body)
    (line,) = (first + at for at, text in enumerate(lines) if "# Here." in text)
    with pytest.raises(KernelError, match=f"^[^ ]*test_mistakes.py:{line}: .*{fix}"):
        run(body)


def test_the_fix_works_and_names_may_be_used_again():
    def running_sum(x, out, count):
        total = Variable(constant(0, F32))
        for i in loop(count):
            term = x[i]
            out[i] = term
        for i in loop(count):
            term = out[i]
            total.value += term
            out[i] = total.value

    assert run(running_sum) == [1, 3, 6, 10, 15]
