"""Repeated calls of primitives, which generated code makes without a Python frame.

A shortcut does what `Primitive.__call__` does while the stack of interpreters is empty, and leaves every unusual call
to that method. The code is generated only once a program has repeated enough calls to be repaid for it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from evenflame._codegen import guard_pages
from evenflame._core.execution import KernelRunner, Runner, ViewRunner, derivation, runners
from evenflame._core.tensor import Tensor

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive

_REPEATS_BEFORE_GENERATING = 500
_MOST_CALLERS = 8
MOST_DERIVED = 8

SETTLED = object()
"""In `Runner.callers`: that primitive has its shortcut, or can have none."""


class _Saves(dict[int, int]):
    """From the operands that need a gradient to what autograd saves, as bits: the operands, and then the output."""

    def __init__(self, primitive: Primitive, count: int) -> None:
        self.primitive, self.count = primitive, count

    def __missing__(self, needs: int) -> int:
        operands, outputs = self.primitive.saves([bool(needs >> at & 1) for at in range(self.count)])
        positions = {at for at in operands if at < self.count} | ({self.count} if 0 in outputs else set())
        return self.setdefault(needs, sum(1 << at for at in positions))


class Shortcut:
    """What the generated code reads. It holds the objects whose addresses make up its key."""

    __slots__ = ("primitive", "types", "outputs", "is_single", "keeps_base", "saves", "program", "header", "derived")

    def __init__(self, primitive: Primitive, operands: Sequence[Any], out: Any, runner: Runner) -> None:
        self.primitive = primitive
        self.derived: tuple[Any, ...]
        self.types = [x._type for x in (*operands, out) if isinstance(x, Tensor)]
        self.is_single, self.keeps_base = runner.single is not None, primitive.differentiable
        has_gradient = primitive.differentiable and any(x.dtype._has_gradient for x in runner.output_types)
        self.saves = _Saves(primitive, len(operands)) if has_gradient else None
        if isinstance(runner, ViewRunner):
            self.outputs = tuple((type, type.extent, skip) for skip, type in runner.windows)
            self.program, self.header, self.derived = None, 0, ()
        else:
            assert isinstance(runner, KernelRunner)
            self.outputs = tuple((type, type.extent, 0) for type in runner.output_types)
            self.program, self.header = runner.program, runner.program.header_address
            self.derived = tuple(derivation(region) for region, _ in runner.program.derived)

    def fail(self, position: int, detail: int) -> NoReturn:
        assert self.program is not None
        raise self.program.error(position, detail)


class Shortcuts:
    def __init__(self) -> None:
        self.key_of: Callable[..., bytes | None] | None = None
        """None until the code has been generated."""
        self._repeats = 0

    def start(self) -> None:
        """Generate the code, and set `key_of`."""
        from evenflame._core import fast_paths  # It needs the dispatch point, which needs this object.

        fast_paths.start()

    def note(self, primitive: Primitive, operands: tuple[Any, ...], out: Tensor | None, runner: Runner) -> None:
        """A call has run. One object must make it twice, since a shortcut knows the primitive by its address."""
        callers = runner.callers
        if callers.get(id(primitive)) is not primitive:
            if len(callers) >= _MOST_CALLERS:
                callers.clear()
                self.count_repeat()
            callers[id(primitive)] = primitive
        elif self.key_of is None:
            self.count_repeat()
        elif getattr(runner, "draft", False):
            return
        elif type(runner) is ViewRunner or (
            type(runner) is KernelRunner and len(runner.program.derived) <= MOST_DERIVED
        ):
            if (key := self.key_of(primitive, operands, out)) is not None:
                runners.shortcuts[key] = Shortcut(primitive, operands, out, runner)
                callers[id(primitive)] = SETTLED
        else:
            callers[id(primitive)] = SETTLED

    def count_repeat(self) -> None:
        self._repeats += 1
        if self._repeats == _REPEATS_BEFORE_GENERATING and not guard_pages.SIDE:
            self.start()


shortcuts = Shortcuts()
