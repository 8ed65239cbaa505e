"""One plan for all the recordings that differ only in their sizes.

Two recordings with one outline show which integers vary. Those become symbols, and all results' types are inferred
from them again. Nothing is guessed about a third recording: the symbols take their values from its own integers, and it
shares the plan only if it agrees on all the others and meets the conditions that the shape rules recorded.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from evenflame._codegen.symbolic import substituted
from evenflame._compiler.ir.primitives import same_layout
from evenflame._compiler.ir.sizes import with_sizes
from evenflame._compiler.jit.log_entry import start_logging_natively
from evenflame._compiler.jit.outlines import outline_of, source_spans, split_head, with_integers
from evenflame._compiler.jit.recording import Recording
from evenflame._compiler.runtime.dynamic import DynamicExecutable
from evenflame._compiler.runtime.executable import Runnable
from evenflame._compiler.runtime.specialization import Bound, ConstantChoices, Specialization, Variant
from evenflame._compiler.tracing.functionalization import sources_of
from evenflame._compiler.tracing.trace import Window
from evenflame._core.execution import KernelRunner, ViewRunner
from evenflame._core.size_algebra import SizeEnvironment
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType
from evenflame._ops.views import AsStrided, Reinterpret


class Pattern:
    """Which of a recording's integers are fixed, and which of the others have always been equal."""

    def __init__(self, integers: np.ndarray, labels: np.ndarray | None = None) -> None:
        self.example = integers
        self.labels = np.full(len(integers), -1) if labels is None else labels
        """The number of each integer's symbol, or -1."""
        self._varying = np.flatnonzero(self.labels >= 0)
        self._varying_labels = self.labels[self._varying]
        self._firsts = self._varying[np.unique(self._varying_labels, return_index=True)[1]]
        self._names = [f"s{label}" for label in range(len(self._firsts))]

    def widened(self, integers: np.ndarray) -> Pattern:
        """The narrowest pattern that takes these integers too."""
        varying, labels = (self.labels >= 0) | (integers != self.example), self.labels.copy()
        histories = np.stack([self.labels, self.example, integers], axis=1)[varying]
        labels[varying] = np.unique(histories, axis=0, return_inverse=True)[1].ravel()
        return Pattern(integers, labels)

    def sizes_in(self, integers: np.ndarray) -> dict[str, int] | None:
        """The value of each symbol, or None if the integers do not fit."""
        values, expected = integers[self._firsts], self.example.copy()
        expected[self._varying] = values[self._varying_labels]
        return dict(zip(self._names, values.tolist(), strict=True)) if (expected == integers).all() else None

    def on_symbols(self, environment: SizeEnvironment, integers: np.ndarray) -> list[Any]:
        hints = integers[self._firsts].tolist()
        symbols = [environment.symbol(name, hint, min(hint, 1)) for name, hint in zip(self._names, hints, strict=True)]
        pairs = zip(self.labels.tolist(), integers.tolist(), strict=True)
        return [value if label < 0 else symbols[label] for label, value in pairs]


class _CannotGeneralize(Exception):
    pass


class RefusesSymbols(Exception):
    """The shape rule of a step, whose head is the argument, failed on symbols."""


def symbolic_recording(recording: Recording, integers: Sequence[Any]) -> Recording:
    """The same calls with other integers, which may be symbols."""
    made = copy.copy(recording)
    made.steps, made.externals = [], []
    types: list[TensorType] = []
    externals, start = iter(recording.externals), 0
    runners: dict[tuple[Any, ...], Any] = {}
    for step in recording.steps:
        head, count = step[0], len(split_head(step[0])[1]) // 8
        own, start = integers[start : start + count], start + count
        if type(step) is Window:
            types.append(with_integers(head, iter(own)))
            made.steps.append(step._replace(type=types[-1]))
            if step.offset is None:
                x = next(externals)
                made.externals.append(make_tensor(x._storage, x._offset, types[-1]))
            continue
        operands = [types[number] for number in step[1:]]
        key = head, *[getattr(x, "key", x) for x in own], *operands
        if key not in runners:
            try:
                runners[key] = _symbolic_runner(head, own, operands)
            except Exception as error:  # It may reject a symbol in any way.
                raise RefusesSymbols(head) from error
        made.steps.append((runners[key], *step[1:]))
        if type(head) is ViewRunner or head.recipe[3] is None:
            types += runners[key].output_types
    return made


def _symbolic_runner(runner: Any, integers: Sequence[Any], tensors: Sequence[TensorType]) -> Any:
    if type(runner) is ViewRunner:
        view = with_integers(runner.view, iter(integers))
        return ViewRunner(view, tensors[0], view.infer(tensors[0]), view.offsets(tensors[0]))
    primitive, old_types, _, destinations = runner.recipe
    primitive, remaining = with_integers(primitive, iter(integers)), iter(tensors)
    types = [x if x is None or x.is_number else next(remaining) for x in old_types]
    made = KernelRunner(primitive, types, primitive.infer(*types), destinations)
    for result, target in zip(made.output_types, remaining, strict=False):
        if result.shape != target.shape:  # On symbols, this records that they must be equal.
            raise _CannotGeneralize
    return made


def places_of_results(recording: Recording, slots: Collection[int] | None = None) -> list[tuple[int, int]]:
    """Of the storages that calls made, or those in `slots`. Each is a step's position and a result's."""
    results = [
        (at, index)
        for at, step in enumerate(recording.steps)
        if type(step[0]) is KernelRunner and step[0].recipe[3] is None
        for index in range(len(step[0].output_types))
    ]
    made = (slot for slot in range(len(recording.storages)) if slot not in recording.outside)
    return [result for slot, result in zip(made, results, strict=True) if slots is None or slot in slots]


def _results_whose_layout_counts(recording: Recording, alive: Collection[int]) -> list[tuple[int, int]]:
    """Elsewhere a layout is the compiler's own choice."""
    for step in recording.steps:
        is_window_on_result = type(step) is Window and step.offset is not None
        if is_window_on_result or isinstance(getattr(step[0], "view", None), AsStrided | Reinterpret):
            return places_of_results(recording)
    return places_of_results(recording, alive)


class _FamilyExecutable(DynamicExecutable):
    layouts: list[tuple[int, int, TensorType]]
    """The symbolic types of the results whose layout counts."""

    def for_recording(self, heads: Sequence[Any], sizes: Mapping[str, int]) -> Runnable | None:
        if (ready := self.at(sizes)) is None:
            return None
        # Where a size is 1, eager mode may have laid a result out otherwise than it does in general.
        value_of = functools.partial(substituted, sizes=sizes, known={})
        for general, recorded in {(type, heads[at].output_types[index]) for at, index, type in self.layouts}:
            expected = with_sizes(general, value_of)
            if expected is not recorded and (expected.shape != recorded.shape or not same_layout(expected, recorded)):
                return None
        return ready


class Family(Specialization):
    """The plans for the recordings of one outline that fit `pattern`."""

    def __init__(self, recording: Recording, alive: Sequence[int], keeps_layouts: bool, pattern: Pattern) -> None:
        super().__init__(recording, alive, None, keeps_layouts)  # type: ignore[arg-type]
        self.pattern = pattern
        self.latest: _FamilyExecutable | None = None
        self.has_failed = False
        spans = enumerate(source_spans(recording.steps))
        self.varying_sources = {position for position, span in spans if (pattern.labels[span] >= 0).any()}

    def bound(
        self, trace: Any, sources: Sequence[Tensor], numbers: Sequence[float], choices: ConstantChoices
    ) -> Bound | None:
        """Also None if the recording's sizes cannot be symbols."""
        candidates = [at for at in choices.candidates if at not in self.varying_sources]
        try:
            return super().bound(trace, sources, numbers, choices._replace(candidates=candidates))
        except _CannotGeneralize:
            self.has_failed = True
            return None

    def _compile(self, trace: Any, sources: Sequence[Tensor], constant: Collection[int]) -> Variant:
        environment = SizeEnvironment()
        try:
            integers = self.pattern.on_symbols(environment, np.frombuffer(outline_of(trace)[1], np.int64))
            symbolic: Any = symbolic_recording(trace, integers)
            if sources_of(symbolic)[1]:
                raise _CannotGeneralize
            typed = [x if at in constant else symbolic.externals[at] for at, x in enumerate(sources)]
            graph, types, constants, inputs = self._graph_of(symbolic, typed, constant)
            executable = _FamilyExecutable(graph, environment, None, types, self.keeps_layouts)
        except Exception as error:
            raise _CannotGeneralize from error  # A fault of the program's own is raised again at fixed sizes.
        finally:
            environment.close()
        places = _results_whose_layout_counts(trace, set(self.alive))
        executable.layouts = [(at, index, symbolic.steps[at][0].output_types[index]) for at, index in places]
        if executable.look_ahead():
            start_logging_natively()
        self.latest = executable
        return Variant(executable, constants, inputs)


class Member:
    """A family's plan at one recording's sizes. It stands in for a `Specialization`."""

    def __init__(self, family: Family, heads: Sequence[Any], sizes: Mapping[str, int]) -> None:
        self.family, self._heads, self._sizes = family, heads, sizes
        self.draw_positions = family.draw_positions
        self._ready: tuple[Any, Runnable | None] = None, None
        """One of the family's executables, and its program for these sizes."""
        self._own: Specialization | None = None

    def is_covered(self) -> bool:
        return self.family.latest is not None and self._program_of(self.family.latest) is not None

    def _program_of(self, executable: Any) -> Runnable | None:
        known, ready = self._ready
        if known is not executable:
            self._ready = _, ready = executable, executable.for_recording(self._heads, self._sizes)
        return ready

    def bound(
        self, trace: Any, sources: Sequence[Tensor], numbers: Sequence[float], choices: ConstantChoices
    ) -> Bound | None:
        family = self.family
        if self._own is None:
            bound = family.bound(trace, sources, numbers, choices)
            if bound is not None and (ready := self._program_of(bound.variant.executable)) is not None:
                return bound._replace(variant=bound.variant._replace(executable=ready))
            if trace is None:
                return None
            self._own = Specialization(trace, family.alive, None, family.keeps_layouts)
        return self._own.bound(trace, sources, numbers, choices)


class Relatives:
    """What has been seen of one outline."""

    _MOST_FAMILIES = 8

    def __init__(self, integers: bytes, numbers: Sequence[float]) -> None:
        self._pattern = Pattern(np.frombuffer(integers, np.int64))
        self._numbers = numbers
        self._families: list[Family] = []

    def member_for(self, recording: Recording, data: bytes) -> Member | None:
        """A place in a family that exists already."""
        integers = np.frombuffer(data, np.int64)
        for family in self._families:
            sizes = family.pattern.sizes_in(integers)
            if sizes is not None and (member := Member(family, recording.heads, sizes)).is_covered():
                return member
        return None

    def start_with(self, family: Family) -> None:
        """Take a family that was made from the first recording."""
        self._pattern, self._families = family.pattern, [family]

    def new_member(self, recording: Recording, data: bytes, alive: Sequence[int], keeps_layouts: bool) -> Member | None:
        """The first of a new family, unless nothing varies or symbols have been tried in vain."""
        integers = np.frombuffer(data, np.int64)
        self._pattern = pattern = self._pattern.widened(integers)
        if not (sizes := pattern.sizes_in(integers)) or any(family.has_failed for family in self._families):
            return None
        family = Family(recording, alive, keeps_layouts, pattern)
        family.release_numbers(self._numbers)
        self._families = [family, *self._families[: self._MOST_FAMILIES - 1]]
        return Member(family, recording.heads, sizes)
