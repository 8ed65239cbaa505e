"""The launches of one call in a graph, at any size.

A stencil is shared by all the calls that differ only in their memory, as those of identical layers do. Its primitive's
ordinary `lower` runs on symbols, which yields each word of the launches as a formula, and the conditions under which
the planner made those choices. That is one variant. Sizes that meet no variant's conditions add another.

Some planners need plain numbers, to fill a table with NumPy. Their stencils are lowered for each size.
"""

from __future__ import annotations

import array
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.buffers import Argument, Buffer, Region
from evenflame._codegen.bytecode import Routine, routine, word_of
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.relocation import address_of, builtins, encode_block
from evenflame._codegen.scalars import Scalar
from evenflame._codegen.symbolic import Symbol, fixed
from evenflame._codegen.targets import Target
from evenflame._compiler.ir.sizes import symbols_in, with_sizes
from evenflame._compiler.passes.weight_packing import PackingPlan
from evenflame._compiler.runtime.lowering import BufferCall
from evenflame._core.symbolic_plans import PlannerTape, SymbolicPlan

_MOST_VARIANTS = 96
_MOST_VARIANTS_AHEAD = 48
_MOST_CONDITIONS = 500
_MOST_FAILURES_IN_A_ROW = 2
_MOST_SINGLE_SIZES = 32
_MOST_WORDS_OF_SINGLE_SIZES = 1 << 13


class _SymbolicPlan(SymbolicPlan, PackingPlan):
    """Packed weights may not depend on symbols."""

    def derived(self, source: Buffer, key: Hashable, element: Scalar, shape: Sequence[int], fill: Any) -> Buffer:
        if source.region in self.constant_regions:
            source, key, shape = with_sizes((source, key, tuple(shape)), fixed)
        return super().derived(source, key, element, shape, fill)


class _SuitsOneSize(Exception):
    pass


class _Tape(PlannerTape):
    """Stops a planner as soon as it needs a plain number, before it fills a table that would be thrown away.

    It also stops one that keeps comparing, as for each of a long filter's taps. Plain numbers are then far quicker.
    """

    def __init__(self, most_conditions: float) -> None:
        super().__init__()
        self._most_conditions = most_conditions

    def compare(self, relation: str, *sides: Any) -> bool:
        if self.is_open and len(self.conditions) > self._most_conditions:
            raise _SuitsOneSize
        return super().compare(relation, *sides)

    def fix(self, x: Symbol) -> Any:
        value = super().fix(x)
        if self.suits_one_size and self.is_open:
            raise _SuitsOneSize
        return value


class Need(NamedTuple):
    """What one of a stencil's slots stands for: one of its call's regions, or something derived from that."""

    position: int
    derived: Derived | None = None


class Stencil:
    """`call` names its regions as `Argument`s, of which those in `constants` never change."""

    def __init__(
        self,
        call: BufferCall,
        constants: Collection[Region],
        target: Target,
        kernel_word: Callable[[Specialization], int],
    ) -> None:
        self.call, self._constants, self._target, self._kernel_word = call, constants, target, kernel_word
        self.symbols = list({x.key: x for x in symbols_in(call)}.values())
        """Each method's `sizes` gives their values."""
        self.needs: dict[Hashable, Need] = {}
        """By slot. It grows as variants are added."""
        self.needs_met: set[Hashable] = set()
        """Those of the blocks that have been given out. A weight is not packed for a variant that nothing has run."""
        self.variants: list[array.array[int]] = []
        self._needs_of_variants: list[Collection[Hashable]] = []
        self._joined = array.array("q"), 0, 0
        """The variants end to end, their count, and the most registers that one needs."""
        self._has_symbolic_fields = bool(symbols_in(call.primitive))
        self._packed_forms: dict[Hashable, Buffer] = {}
        self._single_sizes: dict[tuple[Any, ...], array.array[int]] = {}
        self._failures = self._failures_ahead = 0 if self.symbols else _MOST_FAILURES_IN_A_ROW

    def block_at(self, sizes: tuple[Any, ...]) -> array.array[int]:
        """Its launches, as a block for `relocate`."""
        key = tuple(map(word_of, sizes))  # As bits, since 0.0 equals -0.0.
        if (block := self._single_sizes.get(key) or self.block_of_a_variant(sizes)) is not None:
            return block
        if self.add_variant(sizes, _MOST_CONDITIONS) and (block := self.block_of_a_variant(sizes)) is not None:
            return block
        block = self.block_for_one_size(sizes)
        if len(self._single_sizes) >= _MOST_SINGLE_SIZES or len(block) > _MOST_WORDS_OF_SINGLE_SIZES:
            self._single_sizes.clear()
        self._single_sizes[key] = block
        return block

    def prepare_for(self, sizes: tuple[Any, ...]) -> None:
        """Add a variant for sizes that may come, unless one covers them."""
        if self._failures_ahead >= _MOST_FAILURES_IN_A_ROW or len(self.variants) >= _MOST_VARIANTS_AHEAD:
            return
        if self._run_variants(sizes)[0] < 0:
            self._failures_ahead = 0 if self._try_variant(sizes, _MOST_CONDITIONS) else self._failures_ahead + 1
        if not self.variants:  # The planner has never worked on symbols, and a call should not wait to find that out.
            self._failures = max(self._failures, self._failures_ahead)

    def block_of_a_variant(self, sizes: tuple[Any, ...]) -> array.array[int] | None:
        found, registers = self._run_variants(sizes)
        if found < 0:
            return None
        self.needs_met.update(self._needs_of_variants[found])
        return registers

    def _run_variants(self, sizes: tuple[Any, ...]) -> tuple[int, array.array[int]]:
        """The position of the first that covers the sizes, or -1, and its block."""
        routines, count, register_count = self._joined
        inputs, registers = array.array("q", map(word_of, sizes)), array.array("q", bytes(8 * register_count))
        if not count:
            return -1, registers
        addresses = address_of(inputs), address_of(registers)
        return builtins().first_that_holds(address_of(routines), count, *addresses), registers

    def block_for_one_size(self, sizes: tuple[Any, ...]) -> array.array[int]:
        block = array.array("q")
        pieces, needs = self._encoded(self.plan_at(sizes))
        for piece in pieces:
            block.extend(piece)
        self.needs_met.update(needs)
        return block

    def plan_at(self, sizes: Sequence[Any], plan: PackingPlan | None = None) -> Plan:
        plan = plan or PackingPlan(self._target)
        plan.constant_regions.update(self._constants)
        plan.packed_forms = self._packed_forms
        by_key = {x.key: size for x, size in zip(self.symbols, sizes, strict=True)}

        def plain(x: Any) -> Any:
            return by_key[x.key] if isinstance(x, Symbol) else x

        def sized(x: Any) -> Any:
            if not isinstance(x, Buffer):
                return x
            return Buffer(
                x.region, x.element, tuple(map(plain, x.shape)), tuple(map(plain, x.strides)), plain(x.offset)
            )

        primitive, operands, outs, weight_is_constant = self.call
        primitive = with_sizes(primitive, plain) if self._has_symbolic_fields else primitive
        call = BufferCall(primitive, tuple(map(sized, operands)), tuple(map(sized, outs)), weight_is_constant)
        call.lower(plan, checks_layouts=True)
        return plan

    def add_variant(self, sizes: tuple[Any, ...], most_conditions: float = math.inf) -> bool:
        """Add one that covers these sizes and others, if the planner allows."""
        if self._failures >= _MOST_FAILURES_IN_A_ROW or len(self.variants) >= _MOST_VARIANTS:
            return False
        self._failures = 0 if self._try_variant(sizes, most_conditions) else self._failures + 1
        return not self._failures

    def _try_variant(self, sizes: tuple[Any, ...], most_conditions: float) -> bool:
        tape, names = _Tape(most_conditions), [str(at) for at in range(len(sizes))]
        try:
            plan = self.plan_at(list(map(tape.symbol, names, sizes)), _SymbolicPlan(self._target))
            pieces, needs = self._encoded(plan)
            variant = routine(names, tape.conditions, list(itertools.chain(*pieces)))
        except Exception:
            # NumPy may reject a symbol in any way. A real fault is raised again when plain numbers are lowered.
            return False
        finally:
            tape.close()
        if tape.suits_one_size:  # NumPy caught the exception.
            return False
        self._needs_of_variants[len(self.variants) :] = [needs]
        self.variants.append(variant)
        routines, count, register_count = self._joined
        self._joined = routines + variant, count + 1, max(register_count, variant[Routine.REGISTERS])
        return True

    def _encoded(self, plan: Plan) -> tuple[list[Sequence[Any]], list[Hashable]]:
        """The pieces of its block, and which of `needs` it has."""
        keys: dict[Region, Hashable] = {}
        for region in plan.regions():
            if isinstance(region, Argument):
                keys[region] = region.position
                self.needs.setdefault(region.position, Need(region.position))
            elif isinstance(region, Derived):
                source = region.source.region
                assert isinstance(source, Argument)
                keys[region] = source.position, region.source.offset, region.key
                self.needs.setdefault(keys[region], Need(source.position, region))
        slots = {key: slot for slot, key in enumerate(self.needs)}
        pieces = encode_block(plan, {region: slots[key] for region, key in keys.items()}, self._kernel_word)
        return pieces, list(keys.values())
