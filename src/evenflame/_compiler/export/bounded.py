"""Plan an exported program for every size within some bounds, as data that a bundle can hold."""

from __future__ import annotations

import array
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from evenflame._codegen.bytecode import NoBytecodeError, routine, word_of
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.relocation import Block
from evenflame._codegen.standalone import RangedPlan, StencilCode
from evenflame._codegen.symbolic import Condition, Evaluator, Tape, applied
from evenflame._codegen.targets import Target
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.signature import Range, Sizes
from evenflame._compiler.export.templates import Template
from evenflame._compiler.ir.sizes import graph_with_sizes
from evenflame._compiler.passes.pipeline import optimized
from evenflame._compiler.runtime.schedule import Schedule

Bounds = Mapping[str, tuple[int, int]]

_MOST_COMBINATIONS = 1 << 17
_MOST_WORDS_OF_SINGLE_SIZES = 1 << 22


class Side:
    """One of the program's graphs, planned for the sizes within the bounds that take it."""

    def __init__(self, owner: BoundedProgram, template: Template, sizes: Sizes) -> None:
        box: dict[str, Range] = {
            dim: (max(least, owner.bounds[dim][0]), min(most or owner.bounds[dim][1], owner.bounds[dim][1]))
            for dim, (least, most) in template.box.items()
        }
        graph, environment = owner.program._symbolic_graph(sizes, template._replace(box=box))
        try:
            self.graph = optimized(graph_with_sizes(graph, environment.simplified, infers=False))
            self.output_types = [x.type.new() for x in self.graph.outputs]
            self.schedule = schedule = Schedule(self.graph, self.output_types, owner.target, owner.kernel_number)
            types = [*(x.type for x in self.graph.inputs), *self.output_types]
            self._element_counts = [schedule.position_of(x.numel) for x in types]
            self._shapes = [schedule.position_of(size) for x in self.output_types for size in x.shape]
            self._conditions = [
                Condition(relation, environment.dims[dim], end)
                for dim, limits in environment.ranges.items()
                for relation, end in zip((">=", "<="), limits, strict=True)
            ] + environment.conditions_beyond_ranges()
        finally:
            environment.close()
        self._evaluator = Evaluator(self._conditions, schedule.numbers)
        self._headers: list[dict[tuple[Any, ...], Sequence[int]]] = [{} for _ in schedule.stencils]
        self._single_sizes = [array.array("q") for _ in schedule.stencils]
        self._single_size_counts = [0] * len(schedule.stencils)

    def plan_at(self, sizes: Sizes, owner: BoundedProgram) -> bool:
        """Make sure that each stencil has a variant for these sizes, unless they do not take this side."""
        if (numbers := self._evaluator(sizes)) is None:
            return False
        schedule, length = self.schedule, 1
        for at, positions in enumerate(schedule.stencil_sizes):
            own = tuple([numbers[position] for position in positions])
            if (header := self._headers[at].get(own)) is None:
                header = self._headers[at][own] = self._block(at, own)[: len(Block)]
            length += schedule.use_counts[at] * header[Block.LAUNCH_WORDS]
            owner.temporaries = max(owner.temporaries, numbers[schedule.arena_size] + header[Block.TEMPORARIES_SIZE])
            owner.scratch = max(owner.scratch, header[Block.SCRATCH_SIZE])
        owner.program_words = max(owner.program_words, length)
        counts = [numbers[position] for position in self._element_counts]
        owner.most_elements = list(map(max, counts, owner.most_elements or counts))
        return True

    def _block(self, at: int, sizes: tuple[Any, ...]) -> array.array[int]:
        stencil = self.schedule.stencils[at]
        if (block := stencil.block_of_a_variant(sizes)) is not None:
            return block
        if stencil.add_variant(sizes) and (block := stencil.block_of_a_variant(sizes)) is not None:
            return block
        block, tape, names = stencil.block_for_one_size(sizes), Tape(), [str(x) for x in range(len(sizes))]
        words = map(word_of, sizes)
        conditions = [Condition("==", tape.symbol(name, word), word) for name, word in zip(names, words, strict=True)]
        self._single_sizes[at] += routine(names, conditions, block)
        self._single_size_counts[at] += 1
        if sum(map(len, self._single_sizes)) > _MOST_WORDS_OF_SINGLE_SIZES:
            raise ValueError(
                "bundle: the model's pools, resizings or depthwise convolutions need a table for each size, and "
                f"those take over {_MOST_WORDS_OF_SINGLE_SIZES >> 17} MiB. Narrow the bounds."
            )
        return block

    def encoded(self, dims: Sequence[str], calls: array.array[int]) -> RangedPlan:
        schedule = self.schedule
        words = [applied("float_bits", x) if isinstance(x, float) else x for x in schedule.numbers]
        try:
            numbers = routine(dims, self._conditions, words)
        except NoBytecodeError as error:
            raise NotImplementedError(f"bundle: {error} Give that size one value.") from None
        stencils = [
            StencilCode(sum(stencil.variants, single_sizes), count + len(stencil.variants), positions)
            for stencil, single_sizes, count, positions in zip(
                schedule.stencils, self._single_sizes, self._single_size_counts, schedule.stencil_sizes, strict=True
            )
        ]
        return RangedPlan(numbers, stencils, calls, schedule.arena_size, self._shapes)


class BoundedProgram:
    """A bundle cannot plan, so every size within `bounds` is tried here. Few of them need more than arithmetic."""

    def __init__(self, program: ExportedProgram, bounds: Bounds, target: Target) -> None:
        self.program, self.bounds, self.target = program, bounds, target
        self.kernels: dict[Specialization, int] = {}
        self.sides: list[Side] = []
        self.temporaries = self.scratch = self.program_words = 0
        self.most_elements: list[int] = []
        """Of each of the graph's inputs, and then of each output."""
        # From the largest down, since the first size is the one that a side's layouts are chosen for.
        values = [range(most, least - 1, -1) for least, most in bounds.values()]
        if (count := math.prod(map(len, values))) > _MOST_COMBINATIONS:
            raise ValueError(f"bundle: the bounds allow {count} combinations of sizes, over {_MOST_COMBINATIONS}.")
        for combination in itertools.product(*values):
            self._plan_at(dict(zip(bounds, combination, strict=True)))
        if not self.sides:
            raise ValueError(f"bundle: the program accepts no sizes within {dict(bounds)}.")
        if len({side.graph.draws for side in self.sides}) > 1:
            raise NotImplementedError("bundle: the number of random draws depends on the sizes. Narrow the bounds.")

    def kernel_number(self, code: Specialization) -> int:
        return self.kernels.setdefault(code, len(self.kernels))

    def _plan_at(self, sizes: Sizes) -> None:
        if any(side.plan_at(sizes, self) for side in self.sides):
            return
        if (template := next((x for x in self.program._templates if x.covers(sizes)), None)) is not None:
            self.sides.append(Side(self, template, sizes))
            self.sides[-1].plan_at(sizes, self)
