"""Repeated calls of primitives, which generated code makes without a Python frame.

A shortcut does what `Primitive.__call__` does while the stack of interpreters is empty, and leaves every unusual call
to that method. The code is generated only once a program has repeated enough calls to be repaid for it.
"""

from __future__ import annotations

import array
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from evenflame._codegen import guard_pages
from evenflame._core.drafts import Draft, Variants
from evenflame._core.execution import KernelRunner, Runner, ViewRunner, derivation, runners
from evenflame._core.tensor import Tensor

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive

_REPEATS_BEFORE_GENERATING = 500
_REPEATS_IN_A_DRAFT = 20
"""What generated code would save on a new size, in repeated calls."""
_MOST_CALLERS = 8
_MOST_TEMPLATES = 1024
MOST_REGISTERS = 1024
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

    __slots__ = (
        *("primitive", "types", "outputs", "is_single", "keeps_base", "saves"),
        *("program", "header", "derived", "is_draft"),
    )

    def __init__(self, primitive: Primitive, operands: Sequence[Any], out: Any, runner: Runner) -> None:
        self.primitive = primitive
        self.derived: tuple[Any, ...]
        self.types = [x._type for x in (*operands, out) if isinstance(x, Tensor)]
        self.is_single, self.keeps_base = runner.single is not None, primitive.differentiable
        has_gradient = primitive.differentiable and any(x.dtype._has_gradient for x in runner.output_types)
        self.saves = _Saves(primitive, len(operands)) if has_gradient else None
        if isinstance(runner, ViewRunner):
            self.outputs = tuple((type, type.extent, skip) for skip, type in runner.windows)
            self.program, self.header, self.derived, self.is_draft = None, 0, (), False
        else:
            assert isinstance(runner, KernelRunner)
            self.outputs = tuple((type, type.extent, 0) for type in runner.output_types)
            self.program = program = runner.draft or runner.program
            self.header, self.is_draft = program.header_address, isinstance(program, Draft)
            self.derived = tuple(derivation(region) for region, _ in program.derived)

    def fail(self, position: int, detail: int) -> NoReturn:
        assert self.program is not None
        raise self.program.error(position, detail)


class Template:
    """A family of drafts as `template_entry` reads it, with the shortcut of one of its calls to copy from."""

    __slots__ = ("model", "variants", "derived", "routines")

    def __init__(self, model: Shortcut, variants: Variants) -> None:
        self.model, self.variants, self.routines = model, variants, variants.routines.buffer_info()[0]
        self.derived = tuple(tuple(derivation(region) for region, _ in x.derived) for x in variants.listed)

    @staticmethod
    def can_hold(variants: Variants) -> bool:
        return variants.most_registers <= MOST_REGISTERS and all(
            len(x.derived) <= MOST_DERIVED for x in variants.listed
        )


def _template_key(primitive: Primitive, operands: Sequence[Any]) -> bytes:
    kinds = [(id(x._type.dtype), x._type.ndim) if isinstance(x, Tensor) else (id(type(x)), -1) for x in operands]
    return array.array("q", [id(primitive), *itertools.chain(*kinds)]).tobytes()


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
        callers, draft = runner.callers, getattr(runner, "draft", None)
        if type(draft) is Draft and (draft.family.primitive is primitive or callers.get(id(primitive)) is primitive):
            self._note_draft(primitive, operands, out, runner, draft)
        elif callers.get(id(primitive)) is not primitive:
            if len(callers) >= _MOST_CALLERS:
                callers.clear()
                self.count_repeat()
            callers[id(primitive)] = primitive
        elif self.key_of is None:
            self.count_repeat()
        elif draft:
            return
        elif type(runner) is ViewRunner or (
            type(runner) is KernelRunner and len(runner.program.derived) <= MOST_DERIVED
        ):
            if (key := self.key_of(primitive, operands, out)) is not None:
                runners.shortcuts[key] = Shortcut(primitive, operands, out, runner)
                callers[id(primitive)] = SETTLED
        else:
            callers[id(primitive)] = SETTLED

    def _note_draft(self, primitive: Primitive, operands: Any, out: Any, runner: Runner, draft: Draft) -> None:
        """It is never `SETTLED`: when the draft has no calls left, its shortcut declines, and the plan gets one."""
        if self.key_of is None:
            return self.count_repeat(_REPEATS_IN_A_DRAFT)
        if len(draft.derived) > MOST_DERIVED or (key := self.key_of(primitive, operands, out)) is None:
            return None
        shortcut = runners.shortcuts[key] = Shortcut(primitive, operands, out, runner)
        variants, templates = draft.family.variants, runners.templates
        if draft.family.primitive is not primitive:
            return None
        known = templates.get(name := _template_key(primitive, operands))
        if (known is None or known.variants is not variants) and Template.can_hold(variants):
            if len(templates) >= _MOST_TEMPLATES:
                templates.clear()
            templates[name] = Template(shortcut, variants)

    def count_repeat(self, count: int = 1) -> None:
        self._repeats += count
        if 0 <= self._repeats - _REPEATS_BEFORE_GENERATING < count and not guard_pages.SIDE:
            self.start()


shortcuts = Shortcuts()
