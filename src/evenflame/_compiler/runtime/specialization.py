"""The executables for one recorded sequence of calls, and the choice of which of its tensors are constant.

A tensor is constant unless it is an argument, is written, or has changed twice running. Constants are checked on
every run: one that has changed is folded and packed again. A number is constant until it first changes.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.forking import Lock
from evenflame._compiler.ir.graph import Constant, Graph, Operand, Value
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.contents import Contents, contents_of
from evenflame._compiler.runtime.executable import Binding, Executable
from evenflame._compiler.tracing.functionalization import Functional
from evenflame._compiler.tracing.trace import Trace
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES, TensorType

_MOST_VARIANTS = 4
_MOST_OWNERS = 256


class ConstantChoices(NamedTuple):
    """Which of a run's sources may be treated as constants, by their positions."""

    candidates: list[int]
    """Those that may be constant."""
    doubtful: Collection[int]
    """Those that are not taken to be so until they have been seen unchanged."""
    sample_parameter: Storage | None
    """Identifies the module whose weights this call used.

    Identical layers record identical traces and share one plan, so each needs its own packed constants.
    """


class Variant(NamedTuple):
    executable: Any
    """An `Executable`, or in a family of sizes a `DynamicExecutable`."""
    constants: dict[int, Constant]
    inputs: list[int]
    """For each of the graph's inputs: a source's position, or the complement of a number's."""


class Bound(NamedTuple):
    """An executable with its constants as they were at one run."""

    variant: Variant
    bindings: list[Binding]
    candidates: list[int]
    contents: list[tuple[Contents, int]]
    """Of each candidate, with its offset."""
    changed: frozenset[int]
    fixed: list[int]
    literals: list[str]

    @property
    def asked_types(self) -> Sequence[TensorType]:
        types: Sequence[TensorType] = self.variant.executable.asked_types
        return types

    def run(self, sources: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor]:
        inputs = [sources[at] if at >= 0 else numbers[~at] for at in self.variant.inputs]
        outputs: list[Tensor] = self.variant.executable.run(inputs, self.bindings)
        return outputs


def _texts(numbers: Sequence[float | None], positions: Sequence[int]) -> list[str]:
    return [repr(numbers[at]) for at in positions]


class Specialization:
    """With `keeps_layouts`, results come in whatever dense layout suits their kernels."""

    def __init__(self, trace: Trace, alive: Sequence[int], backend: Backend | None, keeps_layouts: bool) -> None:
        self.alive, self.backend, self.keeps_layouts = alive, backend, keeps_layouts
        self.draw_positions = list(trace.draw_positions())
        draws = set(self.draw_positions)
        self._fixed = [at for at in range(len(trace.numbers)) if at not in draws]
        self._literals = _texts(trace.numbers, self._fixed)
        self._variants: dict[frozenset[int], Variant] = {}
        self._last: dict[weakref.ref[Storage] | None, Bound] = {}
        self._lock = Lock()

    def bound(
        self, trace: Trace | None, sources: Sequence[Tensor], numbers: Sequence[float], choices: ConstantChoices
    ) -> Bound | None:
        """None if a new executable is needed, and there is no trace to make it from."""
        owner = None if choices.sample_parameter is None else weakref.ref(choices.sample_parameter)
        last = self._last.get(owner)
        contents = [(contents_of(sources[at]._storage), sources[at]._offset) for at in choices.candidates]
        is_settled = last is not None and not last.changed and last.candidates == choices.candidates
        if last and is_settled and contents == last.contents and _texts(numbers, last.fixed) == last.literals:
            return last
        with self._lock:
            # Weights that are replaced on every step must count as changing, and must not pile up.
            gone = [self._last.pop(key) for key in list(self._last) if key is not None and key() is None]
            if len(self._last) > _MOST_OWNERS:
                self._last.clear()
            self.release_numbers(numbers)
            if bound := self._adapt(trace, sources, choices, contents, last or next(iter(gone), None)):
                self._last[owner] = bound
            return bound

    def _adapt(
        self,
        trace: Trace | None,
        sources: Sequence[Tensor],
        choices: ConstantChoices,
        contents: list[tuple[Contents, int]],
        last: Bound | None,
    ) -> Bound | None:
        candidates = choices.candidates
        if last is None:
            changed = unsteady = frozenset(choices.doubtful)
        else:
            before = dict(zip(last.candidates, last.contents, strict=True))
            changed = frozenset(at for at, now in zip(candidates, contents, strict=True) if before.get(at) != now)
            unsteady = changed & last.changed

        constant = frozenset(candidates) - unsteady
        variant = self._variants.get(constant)
        if last and last.fixed is self._fixed and last.variant.constants.keys() == constant and not changed & constant:
            variant, bindings = last.variant, last.bindings
        elif variant is not None and variant.executable.is_native:
            for at, value in variant.constants.items():
                value.data = sources[at]
            bindings = variant.executable.bindings = variant.executable.bind()
        elif trace is None:
            return None
        else:
            if len(self._variants) >= _MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = self._variants[constant] = self._compile(trace, sources, constant)
            bindings = variant.executable.bindings
        return Bound(variant, bindings, candidates, contents, changed, self._fixed, self._literals)

    def release_numbers(self, numbers: Sequence[float | None]) -> None:
        """Make inputs of the numbers that differ from these."""
        if (texts := _texts(numbers, self._fixed)) != self._literals:
            self._fixed = [at for at, new, old in zip(self._fixed, texts, self._literals, strict=True) if new == old]
            self._literals = _texts(numbers, self._fixed)
            self._variants.clear()

    def _compile(self, trace: Trace, sources: Sequence[Tensor], constant: Collection[int]) -> Variant:
        graph, types, constants, inputs = self._graph_of(trace, sources, constant)
        return Variant(Executable(graph, self.backend, types, self.keeps_layouts), constants, inputs)

    def _graph_of(
        self, trace: Trace, sources: Sequence[Tensor], constant: Collection[int]
    ) -> tuple[Graph, list[TensorType], dict[int, Constant], list[int]]:
        """With the types that its results must have, and the last two fields of a `Variant`."""
        constants: dict[int, Constant] = {}
        inputs: list[int] = []
        fixed = set(self._fixed)

        def source(graph: Graph, position: int, is_written: bool) -> Value:
            name = trace.name_of(sources[position])
            if position in constant:
                return constants.setdefault(position, Constant(sources[position], name))
            inputs.append(position)
            return graph.add_input(sources[position]._type, name)

        def number(graph: Graph, position: int) -> Operand:
            if position in fixed:
                return trace.numbers[position]
            inputs.append(~position)
            return graph.add_input(NUMBER_TYPES[type(trace.numbers[position])])

        functional = Functional(trace, source, number)
        ends = [functional.storage(slot) for slot in self.alive]
        functional.graph.outputs = [value for value, _ in ends]
        return functional.graph, [type for _, type in ends], constants, inputs
