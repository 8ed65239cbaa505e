"""An optimised graph with symbolic sizes, as a list of stencils' calls on places that are formulas."""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.arena import place_in_bins
from evenflame._codegen.buffers import Argument, Buffer, Number, Region, Temporary
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Derived
from evenflame._codegen.runtime import Slot
from evenflame._codegen.symbolic import is_symbolic, known_equal
from evenflame._codegen.targets import Target
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._compiler.ir.sizes import identity_of
from evenflame._compiler.runtime.lowering import BufferCall, Literal, Lowering
from evenflame._compiler.runtime.stencils import Stencil
from evenflame._core.types import TensorType

_argument = functools.cache(Argument)  # Regions compare by identity, and alike calls must come out equal.


class Use(NamedTuple):
    """One call of a stencil."""

    stencil: int
    places: list[tuple[Region, Any]]
    """For each of the stencil's regions, the graph's and a byte offset into it."""
    node: Node | None


class ConstantForm(NamedTuple):
    """A constant as launches read it: as it is, or packed."""

    value: Value
    derived: Derived | None
    offset: int = 0
    """Where in the constant the source of `derived` starts."""


class Schedule(Lowering):
    """The program's arguments are the graph's inputs, its outputs, and then `forms`."""

    def __init__(
        self,
        graph: Graph,
        output_types: Sequence[TensorType],
        target: Target,
        kernel_word: Callable[[Specialization], int],
    ) -> None:
        self.stencils: list[Stencil] = []
        self.uses: list[Use] = []
        self.forms: list[ConstantForm] = []
        """It grows as more of the stencils' variants are used."""
        self.numbers: list[Any] = [0]
        """The offsets and sizes that a program is made from."""
        self._target, self._kernel_word = target, kernel_word
        self._stencil_positions: dict[Hashable, int] = {}
        self._form_positions: dict[Hashable, int] = {}
        self._number_positions: dict[Hashable, int] = {identity_of(0): 0}
        super().__init__(graph, output_types)

        self.use_counts = [0] * len(self.stencils)
        self.temporaries: dict[Temporary, list[int]] = {}
        """The first and last use of each."""
        for at, use in enumerate(self.uses):
            self.use_counts[use.stencil] += 1
            for region, _ in use.places:
                if isinstance(region, Temporary):
                    self.temporaries.setdefault(region, [at, at])[1] = at
        starts, size = place_in_bins(self.temporaries)
        self.arena_size = self.position_of(size)
        self.stencil_sizes = [list(map(self.position_of, stencil.symbols)) for stencil in self.stencils]
        self._offsets = [
            [self.position_of(starts.get(region, 0) + offset) for region, offset in use.places] for use in self.uses
        ]

    def position_of(self, number: Any) -> int:
        """In `numbers`, to which it is added if need be."""
        position = self._number_positions.setdefault(identity_of(number), len(self.numbers))
        if position == len(self.numbers):
            self.numbers.append(number)
        return position

    def emit(self, call: BufferCall, node: Node | None) -> None:
        offsets: dict[Region, Any] = {}
        changing: set[Region] = set()
        for x in (*call.operands, *call.outs):
            if isinstance(x, Number):
                offsets[x.region] = x.region.bits if type(x.region) is Literal else 0
            elif x is not None:
                # Parts of one region keep their distances, since a planner may ask whether they coincide.
                if not known_equal(offsets.setdefault(x.region, x.offset), x.offset):
                    offsets[x.region] = 0
                if any(map(is_symbolic, (x.offset, *x.shape, *x.strides))):
                    changing.add(x.region)
        own = {region: _argument(at) for at, region in enumerate(offsets)}

        def local(x: Any) -> Any:
            if isinstance(x, Buffer):
                return Buffer(own[x.region], x.element, x.shape, x.strides, x.offset - offsets[x.region])
            return x and Number(own[x.region], x.element)

        constants = frozenset(own[x] for x in own if x in self.constant_regions and x not in changing)
        call = call._replace(operands=tuple(map(local, call.operands)), outs=tuple(map(local, call.outs)))
        position = self._stencil_positions.setdefault((call, constants), len(self.stencils))
        if position == len(self.stencils):
            self.stencils.append(Stencil(call, constants, self._target, self._kernel_word))
        self.uses.append(Use(position, list(offsets.items()), node))

    def calls(self, position_of: Callable[[ConstantForm], int] | None = None) -> array.array[int]:
        """The uses, as `relocate` takes them. They must be listed again when a stencil's `needs_met` has grown.

        `position_of` numbers the constants' forms, if they are not to be this schedule's own `forms`.
        """
        position_of, first_form = position_of or self._form_position, len(Slot) + self.first_constant
        words = [len(self.uses)]
        for use, offsets in zip(self.uses, self._offsets, strict=True):
            stencil = self.stencils[use.stencil]
            words += use.stencil, len(stencil.needs)
            for key, (position, derived) in stencil.needs.items():
                region, offset = use.places[position]
                if key not in stencil.needs_met:
                    words += Slot.ZERO, 0
                elif derived is not None:
                    words += first_form + position_of(ConstantForm(self.constant_of(region), derived, offset)), 0
                elif region in self.constant_regions:
                    words += first_form + position_of(ConstantForm(self.constant_of(region), None)), offsets[position]
                elif isinstance(region, Argument):
                    words += len(Slot) + region.position, offsets[position]
                else:
                    words += Slot.TEMPORARIES if isinstance(region, Temporary) else Slot.ZERO, offsets[position]
        return array.array("q", words)

    def _form_position(self, form: ConstantForm) -> int:
        key = form.value, form.derived and (form.derived.key, form.offset + form.derived.source.offset)
        if key not in self._form_positions:
            self.forms.append(form)
            self._form_positions[key] = len(self.forms) - 1
        return self._form_positions[key]
