"""Control flow in generated code.

The loops are Python generators: the body of `for i in loop(n)` runs once in Python, and n times in
the machine code. What must outlive a loop, a branch or an iteration
goes in a `Variable`, and `mistakes` catches what does not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from evenflame._codegen.emitter import assign, emit, function, module
from evenflame._codegen.mistakes import LoopVariables
from evenflame._codegen.pointers import Pointer, Span, first_lanes
from evenflame._codegen.targets import Target
from evenflame._codegen.values import Operand, Value, as_value, constant


def target() -> Target:
    """The target being generated for. It may shape tiles and vectors, and never the arithmetic."""
    return module().target


class Variable:
    """A register that can change: `total.value += x`."""

    def __init__(self, initial: Operand) -> None:
        first = as_value(initial)
        self._element, self._lanes, self._type = first.element, first.lanes, first.type
        self._slot = Pointer(first.element, function().allocate(first.type))
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._element, self._lanes, assign(f"load {self._type}, ptr {self._slot.name}"))

    @value.setter
    def value(self, operand: Operand) -> None:
        new = operand if isinstance(operand, Value) else constant(operand, self._element)
        if new.element is not self._element:
            raise TypeError(f"a {self._element} variable cannot hold a {new.element}")
        emit(f"store {new.splat(self._lanes)}, ptr {self._slot.name}")


def _labels(count: int) -> list[str]:
    return [function().fresh("b") for _ in range(count)]


def _continue_at(destination: str, next_block: str) -> None:
    emit(f"br label %{destination}")
    function().start_block(next_block)


def _fork(condition: Value, if_true: str, if_false: str) -> None:
    emit(f"br {condition}, label %{if_true}, label %{if_false}")
    function().start_block(if_true)


@contextmanager
def _body(kind: str) -> Iterator[None]:
    """The scope of a loop's or a branch's body. An exception leaves it open, which is how a `break` is noticed."""
    scope = function().open_scope(kind)
    yield
    function().close_scope(scope)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    body, after = _labels(2)
    _fork(condition, body, after)
    with _body("branch"):
        yield
    _continue_at(after, after)


def branches(condition: Value) -> Iterator[bool]:
    """Yield True for the code that runs if `condition` holds, then False for the code that runs if not."""
    first, second, after = _labels(3)
    _fork(condition, first, second)
    with _body("branch"):
        yield True
    _continue_at(after, second)
    with _body("branch"):
        yield False
    _continue_at(after, after)


def cases(value: Value, options: Iterable[int]) -> Iterator[int]:
    """Yield each option as a Python int, for the code that runs when `value` equals it."""
    blocks = {option: function().fresh("b") for option in options}
    (after,) = _labels(1)
    table = " ".join(f"{value.like(option)}, label %{label}" for option, label in blocks.items())
    emit(f"switch {value}, label %{after} [{table}]")
    for option, label in blocks.items():
        function().start_block(label)
        with _body("branch"):
            yield option
        emit(f"br label %{after}")
    function().start_block(after)


@contextmanager
def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    body, after = _labels(2)
    _fork(condition(), body, after)
    with _body("loop"):
        variables = LoopVariables()
        yield
        variables.check_none_is_carried()
        emit(f"br {condition()}, label %{body}, label %{after}")
    function().start_block(after)


def loop(first: Value | int, stop: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
    """Like `range`, for a positive step."""
    start, end = (0, first) if stop is None else (first, stop)
    counter = Variable(start)
    with repeat_while(lambda: counter.value < end):
        index = counter.value
        yield index
        counter.value = index + step


def spans(first: Value | int, stop: Value | int | None = None, *, lanes: int) -> Iterator[Span]:
    """Cover a range with vectors: one body for the whole ones, and one more for a masked last one."""
    start, end = (0, first) if stop is None else (first, stop)
    counter = Variable(start)
    last_whole = end - lanes
    with repeat_while(lambda: counter.value <= last_whole):
        index = counter.value
        yield Span(index, lanes)
        counter.value = index + lanes
    if lanes > 1:
        index = counter.value
        with when(index < end):
            yield Span(index, lanes, first_lanes(end - index, lanes))


def return_(result: Value | int = 0) -> None:
    """Return from the function being generated."""
    emit(f"ret {as_value(result)}")
    function().start_block(function().fresh("b"))
