"""Plans as one object file for any target. It needs neither Python nor LLVM: only a C library's threads."""

from __future__ import annotations

import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evenflame._codegen import emitter, jit
from evenflame._codegen.arena import place_temporaries
from evenflame._codegen.buffers import ALIGNMENT, Argument, Region, Table, round_up
from evenflame._codegen.bytecode import Routine, define_interpreter
from evenflame._codegen.control import Variable, loop, return_, when
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.program import encode
from evenflame._codegen.relocation import define_relocation
from evenflame._codegen.runtime import MAX_THREADS, POOL_BYTES, Slot, Step, define_runtime
from evenflame._codegen.scalars import I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.targets import Target
from evenflame._codegen.values import Value, maximum, minimum

_TABLES, _PREPARED, _FIRST_ARGUMENT = range(len(Slot), len(Slot) + 3)

_Places = dict[Region, tuple[int, int]]


class Needs(NamedTuple):
    """The bytes that a plan's caller provides, aligned to 64. Its workspace is `temporaries + threads * scratch`."""

    prepared: int
    temporaries: int
    scratch: int


class Standalone(NamedTuple):
    code: bytes
    needs: dict[str, Needs]


def standalone_object(plans: Mapping[str, Plan], target: Target) -> Standalone:
    """Export two C functions for each plan, whose name must be an identifier:

        int64_t NAME(int64_t *arguments, void *prepared, void *workspace, int64_t threads, int64_t failure[2]);
        int64_t NAME_prepare(the same);

    `arguments` holds an address, or a number's bits, for each of the plan's. `NAME_prepare` fills `prepared` with the
    derived regions, and must run again when their sources change. Each returns 0, or 1 with the position and detail
    of the launch that failed in `failure`.
    """
    with emitter.new_module(target) as module:
        define_runtime()
        writer = _Writer()
        needs = {name: writer.add(name, plan) for name, plan in plans.items()}
        writer.finish()
        source = module.text()
    return Standalone(jit.object_code(source, target), needs)


class StencilCode(NamedTuple):
    routines: array.array[int]
    """Its variants, end to end. Each gives a block whose kernels are numbers."""
    variant_count: int
    inputs: Sequence[int]
    """Positions among the plan's numbers."""


class RangedPlan(NamedTuple):
    """A plan for a range of sizes. `relocation.py` explains blocks and calls."""

    numbers: array.array[int]
    """The routine that tests the sizes, and computes the offsets and the stencils' inputs."""
    stencils: Sequence[StencilCode]
    calls: array.array[int]
    arena_size: int
    shown: Sequence[int]
    """Like `arena_size`, positions among the numbers: those that the caller is told."""


class Preparation(NamedTuple):
    """Fill the argument at `target` from the one at `source`, starting `offset` bytes in."""

    plan: Plan
    source: int
    offset: int
    target: int


def ranged_object(
    name: str,
    plans: Sequence[RangedPlan],
    kernels: Sequence[Specialization],
    preparations: Sequence[Preparation],
    argument_count: int,
    needs: Needs,
    target: Target,
) -> Standalone:
    """As `standalone_object`, with a third function that must come before a run, and again when the sizes change:

        int64_t NAME_resize(const int64_t *sizes, void *prepared);

    It returns 1 if no plan holds for the sizes. Otherwise that plan's shown numbers are the first in `prepared`.
    `needs` is the most that any size needs, where `prepared` is for the longest program.
    """
    parts = [
        (x.plan, _ends_of(x.plan, (_FIRST_ARGUMENT + x.source, x.offset), (_FIRST_ARGUMENT + x.target, 0)))
        for x in preparations
    ]
    program_start = len(plans[0].shown)
    registers_start = program_start + needs.prepared // 8
    needs = Needs(
        round_up(8 * (registers_start + max(map(_working_words, plans))), ALIGNMENT),
        round_up(max([needs.temporaries, *(place_temporaries(plan)[1] for plan, _ in parts)]), ALIGNMENT),
        max([needs.scratch, *(plan.scratch_size() for plan, _ in parts)]),
    )
    with emitter.new_module(target) as module:
        define_runtime()
        define_interpreter()
        define_relocation()
        writer = _Writer()
        writer.export(f"{name}_prepare", parts, needs)
        addresses = ", ".join(f"i64 {writer.kernel(code)}" for code in kernels)
        table = _add_global("all.kernels", f"private constant [{len(kernels)} x i64] [{addresses}]")
        with define(f"{name}_resize", 2, exported=True) as (sizes, prepared):
            start = Pointer.at(prepared, I64)
            for plan in plans:
                _resize(writer, plan, sizes, start, start + program_start, start + registers_start, table)
            return_(1)
        with define(name, 5, exported=True) as (arguments, prepared, workspace, threads, failure):
            slots = _slots(len(Slot), argument_count, arguments, workspace, needs)
            _execute(Pointer.at(prepared, I64) + program_start, slots, threads, needs, failure)
        writer.finish()
        source = module.text()
    return Standalone(jit.object_code(source, target), {name: needs})


def _most_registers(routines: Sequence[int]) -> int:
    most = start = 0
    while start < len(routines):
        most = max(most, routines[start + Routine.REGISTERS])
        start += routines[start + Routine.LENGTH]
    return most


def _working_words(plan: RangedPlan) -> int:
    """The numbers, the blocks' addresses, and for each stencil its inputs and its registers."""
    own = sum(1 + len(x.inputs) + _most_registers(x.routines) for x in plan.stencils)
    return _most_registers(plan.numbers) + own


def _resize(
    writer: _Writer,
    plan: RangedPlan,
    sizes: Value,
    shown: Pointer,
    program: Pointer,
    numbers: Pointer,
    kernels: Pointer,
) -> None:
    with when(call_function("first_that_holds", writer.words(plan.numbers), 1, sizes, numbers) == 0):
        blocks = numbers + _most_registers(plan.numbers)
        inputs = blocks + len(plan.stencils)
        for at, (routines, count, positions) in enumerate(plan.stencils):
            for own, position in enumerate(positions):
                inputs[own] = numbers[position]
            registers = inputs + len(positions)
            with when(call_function("first_that_holds", writer.words(routines), count, inputs, registers) < 0):
                return_(1)
            blocks[at] = registers.address
            inputs = registers + _most_registers(routines)
        call_function("relocate", writer.words(plan.calls), blocks, numbers, numbers[plan.arena_size], program)
        cursor = Variable(1)
        for _ in loop(program[0]):
            step = program + cursor.value
            step[Step.KERNEL] = kernels[step[Step.KERNEL]]
            cursor.value += len(Step) + 2 * step[Step.WORDS]
        for at, position in enumerate(plan.shown):
            shown[at] = numbers[position]
        return_(0)


def _ends_of(plan: Plan, source: tuple[int, int], result: tuple[int, int]) -> _Places:
    return {x: (source, result)[x.position] for x in plan.regions() if isinstance(x, Argument)}


def _slots(first_argument: int, count: int, arguments: Value, workspace: Value, needs: Needs) -> Pointer:
    slots = local_array(I64, first_argument + count)
    slots[Slot.ZERO], slots[Slot.TEMPORARIES], slots[Slot.SCRATCH] = 0, workspace, workspace + needs.temporaries
    for position in loop(count):
        slots[first_argument + position] = Pointer.at(arguments, I64)[position]
    return slots


def _execute(program: Pointer, slots: Pointer, threads: Value, needs: Needs, failure: Value) -> None:
    usable = minimum(maximum(threads, 1), MAX_THREADS)
    return_(call_function("execute", program, slots, Pointer(I64, "@thread.pool"), usable, needs.scratch, failure))


class _Writer:
    def __init__(self) -> None:
        self.kernels: dict[Specialization, str] = {}
        self.tables = bytearray()

    def add(self, name: str, plan: Plan) -> Needs:
        if not (name.isascii() and name.isidentifier()) or name in emitter.module().globals:
            raise ValueError(f"{name!r} cannot name a C function.")
        places: _Places = {x: (_FIRST_ARGUMENT + x.position, 0) for x in plan.regions() if isinstance(x, Argument)}
        prepared = 0
        preparations: list[tuple[Plan, _Places]] = []
        for region in plan.regions():
            if isinstance(region, Derived):
                assert isinstance(region.source.region, Argument)
                places[region] = _PREPARED, prepared
                source = _FIRST_ARGUMENT + region.source.region.position, region.source.offset
                preparations.append((region.plan, _ends_of(region.plan, source, places[region])))
                prepared += round_up(region.size, ALIGNMENT)

        everything = [plan, *(part for part, _ in preparations)]
        temporaries = max(place_temporaries(part)[1] for part in everything)
        needs = Needs(prepared, temporaries, max(part.scratch_size() for part in everything))
        self.export(name, [(plan, places)], needs)
        self.export(f"{name}_prepare", preparations, needs)
        return needs

    def words(self, words: array.array[int]) -> Pointer:
        """Where the object will hold them."""
        start = len(self.tables)
        self.tables += words.tobytes().ljust(round_up(8 * len(words), ALIGNMENT), b"\0")
        return Pointer(I64, "@all.tables") + start // 8

    def finish(self) -> None:
        data = "\\" + self.tables.hex("\\") if self.tables else ""
        _add_global("all.tables", f'private constant [{len(self.tables)} x i8] c"{data}"')
        _add_global("thread.pool", f"internal global [{POOL_BYTES} x i8] zeroinitializer")

    def kernel(self, code: Specialization) -> str:
        if code not in self.kernels:
            self.kernels[code] = f"{code.name}.kernel{len(self.kernels)}"
            code.define(self.kernels[code], exported=False)
        return f"ptrtoint (ptr @{self.kernels[code]} to i64)"

    def _steps(self, plan: Plan, given: _Places) -> list[int | str]:
        places = {**given, **{x: (int(Slot.TEMPORARIES), at) for x, at in place_temporaries(plan)[0].items()}}
        for region in plan.regions():
            if isinstance(region, Table):
                places[region] = _TABLES, len(self.tables)
                self.tables += region.data.tobytes().ljust(round_up(region.data.nbytes, ALIGNMENT), b"\0")
        return encode(plan, places.__getitem__, self.kernel)[1:]

    def export(self, name: str, parts: list[tuple[Plan, _Places]], needs: Needs) -> None:
        words: list[int | str] = [sum(len(plan.launches) for plan, _ in parts)]
        for plan, places in parts:
            words += self._steps(plan, places)
        listed = ", ".join(f"i64 {word if isinstance(word, str) else int(word)}" for word in words)
        program = _add_global(f"{name}.program", f"private constant [{len(words)} x i64] [{listed}]")
        slot_count = max([_FIRST_ARGUMENT, *(slot + 1 for _, places in parts for slot, _ in places.values())])

        with define(name, 5, exported=True) as (arguments, prepared, workspace, threads, failure):
            slots = _slots(_FIRST_ARGUMENT, slot_count - _FIRST_ARGUMENT, arguments, workspace, needs)
            slots[_TABLES], slots[_PREPARED] = Pointer(I64, "@all.tables").address, prepared
            _execute(program, slots, threads, needs, failure)


def _add_global(name: str, definition: str) -> Pointer:
    emitter.module().globals[name] = f"@{name} = {definition}, align {ALIGNMENT}"
    return Pointer(I64, f"@{name}")
