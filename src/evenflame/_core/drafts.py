"""Programs for sizes that have not been met, at the cost of some integer arithmetic.

Calls that differ only in their sizes are a family. Once one keeps meeting new sizes, its planner is run on symbols.
That gives a variant: a routine that tests the planner's conditions and computes a program's words. Such a draft gives
the bits of the ordinary plan, which replaces it if the call is repeated enough to repay the planning.

Where the primitive stays the same object and only its operands' sizes change, `infer` is run on the symbols too. Such
a variant needs nothing from Python but the results' types, so `template_entry` can serve a new size in generated code.
"""

from __future__ import annotations

import array
import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen import guard_pages, jit
from evenflame._codegen.arena import place_temporaries
from evenflame._codegen.buffers import Argument, Buffer, Region, Table
from evenflame._codegen.builtin import MAX_ARGUMENTS, builtins
from evenflame._codegen.bytecode import Routine, routine
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.program import CYCLES_WORTH_THE_GIL, Program, encode
from evenflame._codegen.relocation import FormulaTable
from evenflame._codegen.relocation import builtins as routines
from evenflame._codegen.runtime import Slot
from evenflame._codegen.scalars import Scalar
from evenflame._codegen.symbolic import fixed, is_symbolic, sym_int, sym_max, sym_min, typical
from evenflame._codegen.targets import host_target
from evenflame._core.symbolic_plans import PlannerTape, SymbolicPlan, map_leaves, parts_of
from evenflame._core.types import CPU, TensorType

PLANS_BEFORE_A_VARIANT = 6
"""Planning on symbols takes about as long as this many ordinary plans."""
_MOST_VARIANTS = 48
_MOST_OPERANDS = 16
_MOST_REMEMBERED_NUMBERS = 1024
_AGE_OF_A_CONSTANT = 12
_STREAK = 4
_RANGE = 8
"""A variant serves sizes within this factor of those that it was made for, since its tiles were chosen for those."""
_CYCLES_WORTH_A_PLAN = 5_000_000
_CYCLES_OF_A_CALL = 5_000
"""What even the smallest call is charged, so that a size which keeps recurring gets a plan in the end."""

Lower = Callable[..., Plan]
"""`lower(plan, *recipe)`."""


class DraftFailedError(Exception):
    """A kernel reported a bad value. The ordinary plan knows the message."""


class Draft:
    """As much of a `Program` as running takes. Its words are the number of calls left to it, and then a program's."""

    __slots__ = ("words", "_address", "_run", "temporaries_size", "scratch_size", "derived", "variant", "family")

    run_on: Any = Program.run_on
    header_address: Any = Program.header_address

    def __init__(self, words: array.array[int], variant: Variant, family: Family) -> None:
        self.temporaries_size, self.scratch_size = words[2:4]
        self.words, self._address, self._run = words, words.buffer_info()[0] + 8, builtins().run
        self.derived, self.variant, self.family = variant.derived, variant, family

    def take_call(self) -> bool:
        self.words[0] -= 1
        return self.words[0] >= 0

    def error(self, position: int, detail: int) -> Exception:
        return DraftFailedError()


class Output(NamedTuple):
    dtype: Any
    ndim: int
    same_as: int
    """The operand whose type it has, or -1. Its sizes and strides are then the next of the routine's results."""


class Variant(NamedTuple):
    routine: array.array[int]
    word_count: int
    derived: list[tuple[Derived, Program]]
    tables: list[Table]
    outputs: tuple[Output, ...]
    """If `infer` ran on the symbols."""


class Variants(NamedTuple):
    listed: tuple[Variant, ...] = ()
    routines: array.array[int] = array.array("q")
    """End to end."""
    most_registers: int = 0
    most_words: int = 0


class _DraftPlan(SymbolicPlan):
    def derived(self, source: Buffer, key: Hashable, element: Scalar, shape: Sequence[int], fill: Any) -> Buffer:
        if not any(map(is_symbolic, (*source.shape, *source.strides, source.offset))):
            return super().derived(source, map_leaves(fixed, key), element, map_leaves(fixed, tuple(shape)), fill)
        result = self.temporary(element, shape)  # What changes size is no weight, so nothing is gained by keeping it.
        fill(self, source, result)
        return result


class Family:
    def __init__(self, primitive: Any = None) -> None:
        self.primitive = primitive
        """If every call is made by this very object. The numbers are then those of the operands alone."""
        self.variants = Variants()
        self.has_failed = False
        self._plans = 0
        self._wait = self._plans_left = PLANS_BEFORE_A_VARIANT
        self._first_seen: dict[tuple[int, int], int] = {}
        """For each position and number, how many plans had been made when it came."""
        self._latest: collections.deque[list[int]] = collections.deque(maxlen=_STREAK)
        self._streaks: set[tuple[int | None, ...]] = set()

    def draft(self, numbers: list[int]) -> Draft | None:
        variants, joined, register_count, word_count = self.variants
        if not variants:
            return None
        words, registers = array.array("q", bytes(8 * word_count)), array.array("q", bytes(8 * register_count))
        inputs = array.array("q", [words.buffer_info()[0], *numbers])
        addresses = inputs.buffer_info()[0], registers.buffer_info()[0]
        if (found := routines().first_that_holds(joined.buffer_info()[0], len(variants), *addresses)) < 0:
            return None
        memoryview(words)[:] = memoryview(registers)[:word_count]
        self._wait = 2
        return Draft(words, variants[found], self)

    def note_miss(self, numbers: list[int], recipe: tuple[Any, ...], lower: Lower) -> None:
        """No variant serves a call. Add one now and then, and less often for as long as they are of no use."""
        self._plans += 1
        if len(self._first_seen) > _MOST_REMEMBERED_NUMBERS:
            self._first_seen = {x: self._first_seen.get(x, self._plans) for x in enumerate(numbers)}
        ages = [self._plans - self._first_seen.setdefault(x, self._plans) for x in enumerate(numbers)]
        self._plans_left = min(self._plans_left, self._wait) - 1
        if (varies := self._new_streak(numbers)) is None:
            old = min(_AGE_OF_A_CONSTANT, self._plans // 2)
            varies = [age < old and number > 1 for age, number in zip(ages, numbers, strict=True)]
            if self._plans_left > 0 or True not in varies:
                return
            self._wait *= 2
        self._plans_left = self._wait
        if (variant := _variant(numbers, varies, recipe, lower, infers=self.primitive is not None)) is None:
            self.has_failed = not self.variants.listed
            return
        listed = variant, *self.variants.listed[: _MOST_VARIANTS - 1]
        joined = array.array("q", itertools.chain.from_iterable(x.routine for x in listed))
        most_registers = max(x.routine[Routine.REGISTERS] for x in listed)
        self.variants = Variants(listed, joined, most_registers, max(x.word_count for x in listed))

    def _new_streak(self, numbers: list[int]) -> list[bool] | None:
        """Which numbers vary, if the last few misses were one line of a program that meets a new size each time.

        That needs no waiting to tell what is constant, and holds even for sizes that other calls met long ago.
        """
        self._latest.append(numbers)
        counts = [len(set(column)) for column in zip(*self._latest, strict=True)]
        if _STREAK not in counts or not set(counts) <= {1, _STREAK}:
            return None
        constants = tuple([number if count == 1 else None for number, count in zip(numbers, counts, strict=True)])
        self._latest.clear()
        if constants in self._streaks or len(self._streaks) >= _MOST_VARIANTS:
            return None
        self._streaks.add(constants)
        return [count > 1 and number > 1 for number, count in zip(numbers, counts, strict=True)]


def _variant(
    numbers: list[int], varies: list[bool], recipe: tuple[Any, ...], lower: Lower, *, infers: bool
) -> Variant | None:
    tape, names = PlannerTape(), ["address", *map(str, range(len(numbers)))]
    address, *symbols = map(tape.symbol, names, [1 << 40, *numbers])
    # Numbers that are equal now share a symbol, which spares the planner most of its comparisons.
    shared: dict[int, Any] = {}
    for symbol, number, is_symbol in zip(symbols, numbers, varies, strict=True):
        if is_symbol and number not in shared:
            shared[number] = symbol
            tape.compare(">=", symbol, max(2, number // _RANGE))
            tape.compare("<=", symbol, number * _RANGE)
        else:
            tape.compare("==", symbol, shared[number] if is_symbol else number)
    given = iter([shared[number] if is_symbol else number for number, is_symbol in zip(numbers, varies, strict=True)])

    def with_symbols(x: Any) -> Any:
        return map_leaves(lambda leaf: next(given) if type(leaf) is int else leaf, x)

    try:
        if infers:
            primitive, types = recipe[0], with_symbols(tuple(recipe[1]))
            inferred = primitive.infer(*types)
            if map_leaves(typical, inferred) != recipe[2]:
                return None
            outputs, geometry = _outputs(types, inferred if type(inferred) is tuple else (inferred,))
            own_recipe, argument_count = (types, inferred, None), len(types) + len(outputs)
        else:
            primitive, *types = with_symbols(_with_own_types(recipe))
            own_recipe, argument_count, outputs, geometry = _as_recipe(recipe, types), len(types), (), []
        plan = lower(_DraftPlan(host_target()), primitive, *own_recipe)
        words, derived, tables = _encoded(plan, argument_count, address)
        if tape.suits_one_size or argument_count + len(derived) > MAX_ARGUMENTS:
            return None
        return Variant(routine(names, tape.conditions, [*words, *geometry]), len(words), derived, tables, outputs)
    except Exception:
        # NumPy may reject a symbol in any way. A real fault is raised again when plain numbers are lowered.
        return None
    finally:
        tape.close()


def _outputs(operands: Sequence[Any], results: Sequence[TensorType]) -> tuple[tuple[Output, ...], list[Any]]:
    outputs = tuple(Output(x.dtype, x.ndim, operands.index(x) if x in operands else -1) for x in results)
    new = [x for x, output in zip(results, outputs, strict=True) if output.same_as < 0]
    return outputs, [number for x in new for number in (*x.shape, *x.strides)]


def _encoded(plan: Plan, argument_count: int, address: Any) -> tuple[list[Any], list[Any], list[Table]]:
    """The calls that a draft may make, what `Program` would make of the plan, and then its tables of formulas."""
    regions = plan.regions()
    offsets, temporaries_size = place_temporaries(plan)
    derived = [(region, Program(region.plan, 2)) for region in regions if isinstance(region, Derived)]
    places: dict[Region, tuple[int, Any]] = {region: (Slot.TEMPORARIES, at) for region, at in offsets.items()}
    places |= {region: (len(Slot) + position, 0) for position, (region, _) in enumerate(derived, argument_count)}
    length = 4 + len(encode(plan, lambda region: (Slot.ZERO, 0), lambda code: 0))
    formulas: list[Any] = []
    for region in regions:
        if isinstance(region, Argument):
            places[region] = len(Slot) + region.position, 0
        elif isinstance(region, Table):
            places[region] = Slot.ZERO, region.data.ctypes.data
        elif isinstance(region, FormulaTable):
            places[region] = Slot.ZERO, address + 8 * (length + len(formulas))
            formulas += region.numbers
    cycles = sym_int(sum(launch.rounds * launch.tasks * launch.cost for launch in plan.launches))
    calls = _CYCLES_WORTH_A_PLAN // (cycles + _CYCLES_OF_A_CALL)
    header = [calls, sym_min(sym_max(cycles - CYCLES_WORTH_THE_GIL, 0), 1), temporaries_size, plan.scratch_size()]
    steps = encode(plan, places.__getitem__, lambda code: jit.kernel_address(code, plan.target))
    return [*header, *steps, *formulas], derived, [region for region in regions if isinstance(region, Table)]


def _with_own_types(recipe: tuple[Any, ...]) -> tuple[Any, ...]:
    """The primitive, and the types of its operands and outputs."""
    primitive, types, inferred, destinations = recipe
    if destinations is not None:
        return primitive, *types, *(type for type, _ in destinations)
    return (primitive, *types, *inferred) if type(inferred) is tuple else (primitive, *types, inferred)


def _as_recipe(model: tuple[Any, ...], types: Sequence[Any]) -> tuple[Any, ...]:
    _, operands, inferred, destinations = model
    outputs = tuple(types[len(operands) :])
    if destinations is not None:
        destinations = tuple((type, at) for type, (_, at) in zip(outputs, destinations, strict=True))
    return types[: len(operands)], outputs if type(inferred) is tuple else outputs[0], destinations


def _structure(x: Any, numbers: list[int]) -> Any:
    """What is left of plain data once its integers have been moved to `numbers`, in the order of `map_leaves`."""
    if type(x) is int:
        numbers.append(x)
        return int
    if (parts := parts_of(x)) is None:
        return type(x), x.hex() if type(x) is float else x
    return x.dtype if isinstance(x, TensorType) else type(x), *[_structure(part, numbers) for part in parts]


class _Kind:
    """Stands for a primitive's `_structure`, and is quicker to look up."""


_kinds = functools.lru_cache(maxsize=1024)(lambda structure: _Kind())


def _split(primitive: Any) -> tuple[_Kind, list[int]]:
    numbers: list[int] = []
    return _kinds(_structure(primitive, numbers)), numbers


class Families:
    def __init__(self) -> None:
        self._families: dict[tuple[Any, ...], Family] = {}
        self._primitives: dict[int, tuple[Any, _Kind, list[int]]] = {}

    def clear(self) -> None:
        self._families.clear()

    def draft(self, recipe: tuple[Any, ...], lower: Lower) -> Draft | None:
        types = _with_own_types(recipe)[1:]
        if len(types) > _MOST_OPERANDS or guard_pages.SIDE:
            return None
        try:
            return self._draft(recipe, types, lower)
        except OverflowError:  # A field holds a number of more than 64 bits.
            return None

    def _draft(self, recipe: tuple[Any, ...], types: Sequence[Any], lower: Lower) -> Draft | None:
        primitive, operands, _, destinations = recipe
        has_own_family = False
        if (known := self._primitives.get(id(primitive))) is None:
            if len(self._primitives) >= _MOST_REMEMBERED_NUMBERS:
                self._primitives.clear()
            known = self._primitives[id(primitive)] = primitive, *_split(primitive)
        elif destinations is None and CPU.delegate is None:
            family, numbers = self._family([id(primitive)], [], operands, primitive)
            if has_own_family := not family.has_failed:
                if draft := family.draft(numbers):
                    return draft
                family.note_miss(numbers, recipe, lower)
        key = [known[1], destinations and tuple([at for _, at in destinations])]
        family, numbers = self._family(key, known[2].copy(), types, None)
        if (draft := family.draft(numbers)) is None and not has_own_family:
            family.note_miss(numbers, recipe, lower)
        return draft

    def _family(self, key: list[Any], numbers: list[int], types: Sequence[Any], own: Any) -> tuple[Family, list[int]]:
        for x in types:
            if x is None or x.is_number:
                key.append(x)
            else:
                key += x.dtype, x.ndim
                numbers += x.shape
                numbers += x.strides
        if (family := self._families.get(name := tuple(key))) is None:
            if len(self._families) >= _MOST_REMEMBERED_NUMBERS:
                self._families.clear()
            family = self._families[name] = Family(own)
        return family, numbers


families = Families()
