"""Plans as one object file for any target. It needs neither Python nor LLVM: only a C library's threads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from evenflame._codegen import emitter, jit
from evenflame._codegen.arena import place_temporaries
from evenflame._codegen.buffers import ALIGNMENT, Argument, Region, Table, round_up
from evenflame._codegen.control import loop, return_
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.program import encode
from evenflame._codegen.runtime import MAX_THREADS, POOL_BYTES, Slot, define_runtime
from evenflame._codegen.scalars import I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.targets import Target
from evenflame._codegen.values import maximum, minimum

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
                ends = (_FIRST_ARGUMENT + region.source.region.position, region.source.offset), places[region]
                own: _Places = {x: ends[x.position] for x in region.plan.regions() if isinstance(x, Argument)}
                preparations.append((region.plan, own))
                prepared += round_up(region.size, ALIGNMENT)

        everything = [plan, *(part for part, _ in preparations)]
        temporaries = max(place_temporaries(part)[1] for part in everything)
        needs = Needs(prepared, temporaries, max(part.scratch_size() for part in everything))
        self._export(name, [(plan, places)], needs)
        self._export(f"{name}_prepare", preparations, needs)
        return needs

    def finish(self) -> None:
        data = "\\" + self.tables.hex("\\") if self.tables else ""
        _add_global("all.tables", f'private constant [{len(self.tables)} x i8] c"{data}"')
        _add_global("thread.pool", f"internal global [{POOL_BYTES} x i8] zeroinitializer")

    def _kernel(self, code: Specialization) -> str:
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
        return encode(plan, places.__getitem__, self._kernel)[1:]

    def _export(self, name: str, parts: list[tuple[Plan, _Places]], needs: Needs) -> None:
        words: list[int | str] = [sum(len(plan.launches) for plan, _ in parts)]
        for plan, places in parts:
            words += self._steps(plan, places)
        listed = ", ".join(f"i64 {word if isinstance(word, str) else int(word)}" for word in words)
        program = _add_global(f"{name}.program", f"private constant [{len(words)} x i64] [{listed}]")
        slot_count = max([_FIRST_ARGUMENT, *(slot + 1 for _, places in parts for slot, _ in places.values())])

        with define(name, 5, exported=True) as (arguments, prepared, workspace, threads, failure):
            slots = local_array(I64, slot_count)
            slots[Slot.ZERO], slots[Slot.TEMPORARIES], slots[Slot.SCRATCH] = 0, workspace, workspace + needs.temporaries
            slots[_TABLES], slots[_PREPARED] = Pointer(I64, "@all.tables").address, prepared
            for position in loop(slot_count - _FIRST_ARGUMENT):
                slots[_FIRST_ARGUMENT + position] = Pointer.at(arguments, I64)[position]
            usable = minimum(maximum(threads, 1), MAX_THREADS)
            return_(
                call_function("execute", program, slots, Pointer(I64, "@thread.pool"), usable, needs.scratch, failure)
            )


def _add_global(name: str, definition: str) -> Pointer:
    emitter.module().globals[name] = f"@{name} = {definition}, align {ALIGNMENT}"
    return Pointer(I64, f"@{name}")
