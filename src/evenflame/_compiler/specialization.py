"""The executables for one recorded sequence of calls, and the choice of which of its tensors are constant.

A tensor is constant unless it is an argument, is written, or has changed twice running. Constants are checked on
every run: one that has changed is folded and packed again. A number is constant until it first changes.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence
from operator import is_
from typing import NamedTuple

from evenflame._compiler.backends import Backend
from evenflame._compiler.executable import Binding, Executable
from evenflame._compiler.functional import Functional
from evenflame._compiler.graph import Constant, Graph, Operand, Value
from evenflame._compiler.passes.weight_packing import contents_token
from evenflame._compiler.trace import Trace
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES

_MOST_VARIANTS = 4


class _Variant(NamedTuple):
    executable: Executable
    constants: dict[int, Constant]
    inputs: list[int]
    """For each of the graph's inputs: a source's position, or the complement of a number's."""


class _State(NamedTuple):
    """How the last run went. It is replaced whole, since other threads may be reading it."""

    variant: _Variant
    bindings: list[Binding]
    candidates: Sequence[int]
    tokens: list[object]
    offsets: list[int]
    changed: frozenset[int]
    literals: list[str]


class Specialization:
    def __init__(self, trace: Trace, alive: Sequence[int], backend: Backend | None) -> None:
        self.alive, self.backend = alive, backend
        self._varying = frozenset(trace.draw_positions())
        self._fixed = [at for at in range(len(trace.numbers)) if at not in self._varying]
        self._variants: dict[frozenset[int], _Variant] = {}
        self._state: _State | None = None
        self._lock = threading.Lock()

    def run(
        self, trace: Trace, sources: Sequence[Tensor], candidates: Sequence[int], doubtful: Collection[int]
    ) -> list[Tensor]:
        """The values of the storages that are alive. `candidates` may be constant, but `doubtful` ones hardly are."""
        state = self._state
        if state is None or not self._holds(state, sources, trace.numbers, candidates):
            with self._lock:
                state = self._state = self._adapt(trace, sources, candidates, doubtful)
        return self._run(state, sources, trace.numbers)

    def run_unchanged(self, sources: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor] | None:
        """As `run` without a trace, which serves only if the constants are as they were."""
        state = self._state
        if state is None or not self._holds(state, sources, numbers, state.candidates):
            return None
        return self._run(state, sources, numbers)

    def _run(self, state: _State, sources: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor]:
        inputs = [sources[at] if at >= 0 else numbers[~at] for at in state.variant.inputs]
        return state.variant.executable.run(inputs, state.bindings)

    def _holds(
        self, state: _State, sources: Sequence[Tensor], numbers: Sequence[float], candidates: Sequence[int]
    ) -> bool:
        return (
            not state.changed
            and candidates == state.candidates
            and all(map(is_, [sources[at]._storage.derived for at in candidates], state.tokens))
            and [sources[at]._offset for at in candidates] == state.offsets
            and self._literals(numbers) == state.literals
        )

    def _literals(self, numbers: Sequence[float]) -> list[str]:
        return [repr(numbers[at]) for at in self._fixed]

    def _adapt(
        self, trace: Trace, sources: Sequence[Tensor], candidates: Sequence[int], doubtful: Collection[int]
    ) -> _State:
        tokens = [contents_token(sources[at]._storage) for at in candidates]
        offsets, last = [sources[at]._offset for at in candidates], self._state
        if last is None:
            changed = unsteady = frozenset(doubtful)
        else:
            before = dict(zip(last.candidates, zip(map(id, last.tokens), last.offsets, strict=True), strict=True))
            now = zip(candidates, zip(map(id, tokens), offsets, strict=True), strict=True)
            changed = frozenset(at for at, contents in now if before.get(at) != contents)
            unsteady = changed & last.changed
            self._release_numbers(trace.numbers, last.literals)

        constant = frozenset(candidates) - unsteady
        variant = self._variants.get(constant)
        is_stale = not changed.isdisjoint(constant)
        if variant is None or (
            not variant.executable.is_native and (is_stale or not last or variant is not last.variant)
        ):
            if len(self._variants) >= _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = self._variants[constant] = self._compile(trace, sources, constant)
            bindings = variant.executable.bindings
        elif last is not None and variant is last.variant and not is_stale:
            bindings = last.bindings
        else:
            for at, value in variant.constants.items():
                value.data = sources[at]
            bindings = variant.executable.bindings = variant.executable.bind()
        return _State(variant, bindings, candidates, tokens, offsets, changed, self._literals(trace.numbers))

    def _release_numbers(self, numbers: Sequence[float], literals: Sequence[str]) -> None:
        if moved := {at for at, text in zip(self._fixed, literals, strict=True) if repr(numbers[at]) != text}:
            self._varying |= moved
            self._fixed = [at for at in self._fixed if at not in moved]
            self._variants.clear()

    def _compile(self, trace: Trace, sources: Sequence[Tensor], constant: Collection[int]) -> _Variant:
        constants: dict[int, Constant] = {}
        inputs: list[int] = []

        def source(graph: Graph, position: int, is_written: bool) -> Value:
            name = trace.name_of(sources[position])
            if position in constant:
                return constants.setdefault(position, Constant(sources[position], name))
            inputs.append(position)
            return graph.add_input(sources[position]._type, name)

        def number(graph: Graph, position: int) -> Operand:
            if position not in self._varying:
                return trace.numbers[position]
            inputs.append(~position)
            return graph.add_input(NUMBER_TYPES[type(trace.numbers[position])])

        functional = Functional(trace, source, number)
        ends = [functional.storage(slot) for slot in self.alive]
        functional.graph.outputs = [value for value, _ in ends]
        return _Variant(Executable(functional.graph, self.backend, [type for _, type in ends]), constants, inputs)
