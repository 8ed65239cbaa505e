"""Catch the mistakes that are easy to make in a kernel, and that would otherwise compile to a wrong answer.

A kernel's Python runs only once, to write the code. So Python's own `break` and assignment act while the code is being
written, and not while it runs. Each error here names the line of the kernel, and says what to write instead.
"""

from __future__ import annotations

import dis
import functools
import inspect
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

_BUILDER_FILES = frozenset(
    os.path.join(os.path.dirname(__file__), f"{name}.py")
    for name in ("control", "dot_products", "emitter", "kernel", "mistakes", "pointers", "system", "values")
)
_VARIABLE_OPCODES = frozenset((*dis.haslocal, *dis.hasfree))


class KernelError(Exception):
    """A kernel is written in a way that cannot do what it appears to."""


def _author_frames() -> Iterator[FrameType]:
    """The frames that called the builder, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_filename not in _BUILDER_FILES and frame.f_globals.get("__name__") != "contextlib":
            yield frame
        frame = frame.f_back


def current_line() -> str:
    """The file and line of the kernel that is calling the builder."""
    frame = next(_author_frames())
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def used_after_its_scope(kind: str, opened_at: str) -> KernelError:
    return KernelError(
        f"{current_line()}: this uses a value that was made inside the {kind} at {opened_at}, which has ended. "
        f"Make `result = Variable(initial)` before the {kind}, set `result.value` inside it, and read that afterwards."
    )


def used_in_another_function() -> KernelError:
    return KernelError(
        f"{current_line()}: this uses a value that belongs to another generated function. "
        "A subroutine cannot see its caller's values: pass this one as a positional argument."
    )


def left_early(kind: str, opened_at: str) -> KernelError:
    return KernelError(
        f"{opened_at}: Python left this {kind} early, by `break` or `return`, so its code was never finished. "
        "To skip work at run time use `with when(condition)`, and to end a loop early use `repeat_while`."
    )


class LoopVariables:
    """The Python variables of the code around a loop, as they were when its body began.

    If the body reads one and then assigns to it, as `total = total + x[i]` does, its author expects the next iteration
    to see the new value. It would see the first value every time.
    """

    def __init__(self) -> None:
        self._snapshots: list[tuple[FrameType, int, dict[str, object]]] = []
        for frame in _author_frames():
            self._snapshots.append((frame, frame.f_lasti, dict(frame.f_locals)))
            # A generator that wraps a loop hands the body on to its own caller. Any other function holds it.
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                break

    def check_none_is_carried(self) -> None:
        for frame, body_offset, before in self._snapshots:
            after = frame.f_locals
            for name, old in before.items():
                if after.get(name) is not old and (line := _line_of_first_read(frame.f_code, body_offset, name)):
                    raise KernelError(
                        f"{frame.f_code.co_filename}:{line}: `{name}` is read and then assigned inside a generated "
                        "loop, but a Python variable does not carry over to the next iteration. "
                        f"Make `{name} = Variable(initial)` before the loop, and update `{name}.value` inside it."
                    )


def _line_of_first_read(code: CodeType, offset: int, name: str) -> int | None:
    """The line on which the bytecode after `offset` first uses a variable, unless that use is an assignment."""
    return next((line for at, used, line in _variable_uses(code) if at > offset and used == name), None)


@functools.lru_cache(maxsize=256)
def _variable_uses(code: CodeType) -> list[tuple[int, str, int | None]]:
    """Each use of a variable, in order: its bytecode offset, its name, and its line if it is a read."""
    uses = []
    for instruction in dis.get_instructions(code):
        # A comprehension saves and clears the outer variable that its own one hides, which is no real use.
        if instruction.opcode not in _VARIABLE_OPCODES or instruction.opname.endswith("_AND_CLEAR"):
            continue
        # From Python 3.13, one instruction such as STORE_FAST_LOAD_FAST may use two variables.
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        actions = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
        line = instruction.positions.lineno if instruction.positions else None
        for name, action in zip(names, actions, strict=False):
            uses.append((instruction.offset, name, line if action == "LOAD" else None))
    return uses
