"""One plan for a range of sizes.

The passes, the placement of values and the packing of weights happen once, on a graph with symbolic sizes. A new size
then costs integer arithmetic: its conditions are tested, each stencil's formulas are evaluated, and generated code
copies the stencils' launches into a program.
"""

from __future__ import annotations

import array
import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from evenflame._codegen import jit
from evenflame._codegen.buffers import ALIGNMENT, round_up
from evenflame._codegen.builtin import MAX_ARGUMENTS, Header
from evenflame._codegen.bytecode import word_of
from evenflame._codegen.forking import Lock, cached_property
from evenflame._codegen.plan import Derived
from evenflame._codegen.program import Program
from evenflame._codegen.relocation import Block, address_of, builtins, kernel_words
from evenflame._codegen.symbolic import Evaluator, names_in, substituted
from evenflame._codegen.targets import host_target
from evenflame._compiler.ir.graph import Constant, Graph, Node
from evenflame._compiler.ir.primitives import Opaque
from evenflame._compiler.ir.sizes import graph_with_sizes, with_sizes
from evenflame._compiler.passes.pipeline import optimized
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.executable import (
    Binding,
    Executable,
    Folder,
    Footprint,
    Runnable,
    dense_output_types,
    label_of,
    run_program,
    types_as_computed,
)
from evenflame._compiler.runtime.free_dims import FreeDims
from evenflame._compiler.runtime.likely_sizes import is_a_model, likely_ranges, likely_sizes
from evenflame._compiler.runtime.schedule import Schedule
from evenflame._compiler.runtime.stencils import Stencil
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.size_algebra import SizeEnvironment
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, tensor_type

_MOST_SIZES = 64
_MOST_WORDS_KEPT = 1 << 20


class GrowingBinding:
    """The addresses of a schedule's constant forms. One that a later size is the first to need is made then."""

    def __init__(self, constants: Sequence[Constant]) -> None:
        self.data = {x: x.data for x in constants}
        self.bound = Binding([], [])


class DynamicExecutable:
    """Runs a graph at any sizes that meet the conditions of `environment`, which is closed here.

    The other arguments are those of `Executable`. A foreign back end compiles for fixed sizes, so with one, each size
    gets an `Executable` of its own. `is_part` is for a part of a larger graph, whose owner tests the conditions and
    closes the environment.
    """

    def __init__(
        self,
        graph: Graph,
        environment: SizeEnvironment,
        backend: Backend | None = None,
        output_types: Sequence[TensorType] | None = None,
        keeps_layouts: bool = False,
        *,
        is_part: bool = False,
    ) -> None:
        self._backend, self._keeps_layouts = backend, keeps_layouts
        self.is_native = backend is None and not any(isinstance(node.primitive, Opaque) for node in graph.nodes)
        self._lock = Lock()
        self._recent: dict[tuple[Any, ...], Runnable] = {}
        self._makers: dict[Derived, Program] = {}
        try:
            self.source = graph_with_sizes(graph, environment.simplified, infers=False)
            asked = dense_output_types(self.source) if output_types is None else output_types
            self._asked_types = with_sizes(tuple(asked), environment.simplified)
            if self.is_native:
                self._plan()
            self.conditions = [] if is_part else environment.conditions_beyond_ranges()
            self._evaluator = Evaluator(self.conditions, self.schedule.numbers if self.is_native else ())
        finally:
            if not is_part:
                environment.close()
        self.ranges = {} if is_part else dict(environment.ranges)
        self._dims = names_in(self.schedule.numbers) if is_part else list(environment.dims)
        self._environment = environment

    def _plan(self) -> None:
        self.graph = optimized(self.source)
        outputs = types_as_computed(self.graph, self._asked_types) if self._keeps_layouts else self._asked_types
        kernel_word = functools.partial(jit.kernel_address, target=host_target())
        schedule = self.schedule = Schedule(self.graph, outputs, host_target(), kernel_word)
        self._types = [x.type for x in self.graph.inputs] + [*outputs, *self._asked_types]
        self._type_numbers = {
            x: list(map(schedule.position_of, (*x.shape, *x.strides))) for x in self._types if x.is_symbolic
        }
        self._calls = array.array("q"), -1
        """With the number of the stencils' needs when they were listed."""
        self._constants = self.graph.constants
        self.bindings = self.bind()

    def bind(self) -> list[Any]:
        """For what the constants hold now. They are folded and packed when a run first needs them."""
        return [GrowingBinding(self._constants)]

    def at(self, sizes: Mapping[str, Any]) -> Runnable | None:
        """The program for a value of each dim, or None if the graph does not hold there."""
        key = tuple([word_of(sizes[name]) for name in self._dims])  # As bits, since 0.0 equals -0.0.
        if (found := self._recent.get(key)) is not None:
            return found
        if (numbers := self._numbers_at(sizes)) is None:
            return None
        with self._lock:
            found = self._assembled(sizes, numbers) if self.is_native else self._compiled(sizes)
            room = _MOST_WORDS_KEPT // found.program.word_count if isinstance(found, _AtSizes) else _MOST_SIZES
            while self._recent and len(self._recent) >= min(room, _MOST_SIZES):
                del self._recent[next(iter(self._recent))]
            self._recent[key] = found
        return found

    def look_ahead(self) -> bool:
        """Make the variants and the machine code that other likely sizes need, so that no later call waits for them.

        Return whether the graph is a model, for which alone that is done.
        """
        if not self.is_native or not is_a_model(x.type for x in self._constants):
            return False
        schedule, free = self.schedule, FreeDims(self._environment)
        tried: list[set[tuple[Any, ...]]] = [set() for _ in schedule.stencils]
        with self._lock:
            self.at(free.example)
            for chosen in likely_sizes(likely_ranges(self.source, free, self.ranges), free.example):
                try:
                    numbers = self._numbers_at(dims) if (dims := free.completed(chosen)) else None
                except (ArithmeticError, ValueError):
                    continue  # The model itself cannot compute with these sizes.
                if numbers is None:
                    continue
                for stencil, positions, known in zip(schedule.stencils, schedule.stencil_sizes, tried, strict=True):
                    if (sizes := tuple([numbers[at] for at in positions])) not in known:
                        known.add(sizes)
                        stencil.prepare_for(sizes)
            for need in (need for stencil in schedule.stencils for need in stencil.needs.values()):
                if need.derived is not None:
                    self._maker_of(need.derived)
        return True

    def _numbers_at(self, sizes: Mapping[str, Any]) -> list[Any] | None:
        is_within = all(least <= sizes[name] <= most for name, (least, most) in self.ranges.items())
        return self._evaluator(sizes) if is_within else None

    def _maker_of(self, derived: Derived) -> Program:
        if derived not in self._makers:
            self._makers[derived] = Program(derived.plan, 2)
        return self._makers[derived]

    def _compiled(self, sizes: Mapping[str, Any]) -> Executable:
        value_of = functools.partial(substituted, sizes=sizes, known={})
        graph = graph_with_sizes(self.source, value_of)
        return Executable(graph, self._backend, with_sizes(self._asked_types, value_of), self._keeps_layouts)

    def _assembled(self, dims: Mapping[str, Any], numbers: list[Any]) -> _AtSizes:
        schedule = self.schedule
        types = {}
        for x, positions in self._type_numbers.items():
            values = [numbers[at] for at in positions]
            types[x] = tensor_type(x.dtype, values[: x.ndim], values[x.ndim :])
        sizes = [tuple([numbers[at] for at in positions]) for positions in schedule.stencil_sizes]
        blocks = [stencil.block_at(own) for stencil, own in zip(schedule.stencils, sizes, strict=True)]
        if (need_count := sum([len(stencil.needs_met) for stencil in schedule.stencils])) != self._calls[1]:
            self._calls = schedule.calls(), need_count
        if (count := schedule.first_constant + len(schedule.forms)) > MAX_ARGUMENTS:
            raise RuntimeError(f"an operator or graph takes at most {MAX_ARGUMENTS} tensors, not {count}.")
        program = _Relocated(schedule, self._calls[0], blocks, sizes, numbers)
        return _AtSizes(self, dict(dims), program, [types.get(x, x) for x in self._types])

    def addresses(self, binding: GrowingBinding, count: int) -> Binding:
        """The binding, once it has at least `count` of the schedule's forms."""
        if len(binding.bound.words) < count:
            with self._lock, changed_modes(stack=EMPTY, grad=False):
                binding.bound = self._grown(binding.bound, Folder(binding.data))
        return binding.bound

    def _grown(self, bound: Binding, folder: Folder) -> Binding:
        words, owners = [*bound.words], [*bound.owners]
        for value, derived, offset in self.schedule.forms[len(words) :]:
            if derived is None:
                tensor = folder.tensor(value)
                words.append(tensor._storage.address + tensor._offset)
                owners.append(tensor._storage.owner)
                continue
            region = replace(derived, source=replace(derived.source, offset=offset + derived.source.offset))
            packed = folder.packed(value, region, self._maker_of(derived))
            words.append(packed.address)
            owners.append(packed)
        return Binding(words, owners)


class _Relocated(Program):
    def __init__(
        self,
        schedule: Schedule,
        calls: array.array[int],
        blocks: Sequence[array.array[int]],
        sizes: Sequence[tuple[Any, ...]],
        numbers: Sequence[Any],
    ) -> None:
        self._schedule, self._sizes = schedule, sizes
        self._blocks = blocks  # They hold the tables.
        cycles = length = temporaries = scratch = 0
        for block, count in zip(blocks, schedule.use_counts, strict=True):
            own_cycles, own_temporaries, own_scratch, launch_words = block[: Block.LAUNCHES]
            cycles += count * own_cycles
            length += count * launch_words
            temporaries, scratch = max(temporaries, own_temporaries), max(scratch, own_scratch)
        arena = numbers[schedule.arena_size]
        self.cycles, self.scratch_size = cycles, scratch
        self.temporaries_size = round_up(arena + temporaries, ALIGNMENT)
        self.word_count = 1 + length + sum(map(len, blocks))
        self._set_steps([])
        self._words.frombytes(bytes(8 * (1 + length)))
        self._address = address_of(self._words)
        addresses = array.array("q", map(address_of, blocks))
        offsets = array.array("q", [x if type(x) is int else 0 for x in numbers])  # Only stencils read the floats.
        start = self._address + 8 * len(Header)
        builtins().relocate(address_of(calls), address_of(addresses), address_of(offsets), arena, start)

    @cached_property
    def nodes(self) -> list[Node | None]:
        """The one that each launch belongs to."""
        return [use.node for use in self._schedule.uses for _ in range(self._blocks[use.stencil][Block.LAUNCHES])]

    @cached_property
    def outlines(self) -> list[Any]:
        of_stencils = list(map(_outlines_of, self._schedule.stencils, self._sizes, self._blocks))
        return [outline for use in self._schedule.uses for outline in of_stencils[use.stencil]]

    def label(self, position: int) -> tuple[str, str]:
        return label_of(self.nodes[position])


def _outlines_of(stencil: Stencil, sizes: Sequence[Any], block: Sequence[int]) -> list[Any]:
    """Each launch's kernel and error. A message needs plain sizes, so the errors come from planning again with those.

    That plan may have other launches than the block, such as none to fill a table, so they are paired by name.
    """
    errors = collections.defaultdict(list)
    for launch in stencil.plan_at(sizes).launches:
        errors[launch.call.code.name].append(launch.error)
    names = [jit.kernel_names[word] for word in kernel_words(block)]
    return [(name, errors[name].pop(0) if errors[name] else None) for name in names]


class _AtSizes(Runnable):
    is_native = True

    def __init__(
        self, plan: DynamicExecutable, sizes: Mapping[str, Any], program: _Relocated, types: Sequence[TensorType]
    ) -> None:
        self.plan, self.sizes, self.program = plan, sizes, program
        self.source, self.graph = plan.source, plan.graph
        first_output, first_asked = len(plan.graph.inputs), plan.schedule.first_constant
        self.input_types = types[:first_output]
        self.output_types = types[first_output:first_asked]
        self.asked_types = types[first_asked:]
        self._form_count = len(plan.schedule.forms)

    def _execute(self, inputs: Sequence[Any], bindings: list[Any] | None) -> list[Tensor]:
        binding = self.plan.addresses((bindings or self.plan.bindings)[0], self._form_count)
        return run_program(self.program, inputs, self.output_types, binding)

    def footprints(self) -> list[Footprint]:
        schedule = self.plan.schedule
        packed = [(form.value, form.derived.size) for form in schedule.forms[: self._form_count] if form.derived]
        value_of = functools.partial(substituted, sizes=self.sizes, known={})
        unshared = sum(value_of(x.size) for x in schedule.temporaries)
        return [Footprint(len(self.program.nodes), packed, self.program.temporaries_size, unshared)]
