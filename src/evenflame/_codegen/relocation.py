"""Make one program from blocks of launches, each of which may be used many times, on different memory.

A block is a `Block` header, its launches as the runtime reads them, and its tables. Its slots are its own: a call
gives, for each of them, a slot of the whole program and an offset from there.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from evenflame._codegen.arena import place_temporaries
from evenflame._codegen.buffers import Region, Table
from evenflame._codegen.bytecode import define_interpreter
from evenflame._codegen.control import Variable, loop, when
from evenflame._codegen.cpython import Object, make_builtins, return_object
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Plan
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.program import encode
from evenflame._codegen.runtime import Slot, Step
from evenflame._codegen.scalars import I64
from evenflame._codegen.symbolic import sym_int
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value, select

_TABLES = Slot.SCRATCH  # No launch names that slot, so in a block it stands for the block's own address.


class Block(IntEnum):
    CYCLES = 0
    TEMPORARIES_SIZE = 1
    SCRATCH_SIZE = 2
    LAUNCH_WORDS = 3
    LAUNCHES = 4


class FormulaTable(Region):
    """A table of integers, some of which are symbols."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self.numbers = numbers


def encode_block(
    plan: Plan, slots: Mapping[Region, int], kernel_word: Callable[[Specialization], int]
) -> list[Sequence[Any]]:
    """The block's words, in pieces. They may hold symbols. `slots` numbers the regions that calls give."""
    offsets, temporaries_size = place_temporaries(plan)
    places: dict[Region, tuple[int, Any]] = {region: (Slot.TEMPORARIES, at) for region, at in offsets.items()}
    places |= {region: (len(Slot) + position, 0) for region, position in slots.items()}
    launch_words = sum(len(Step) + 2 * len(launch.call.words) for launch in plan.launches)
    end, tables = len(Block) + launch_words, []
    for region in plan.regions():
        if isinstance(region, Table | FormulaTable):
            places[region] = _TABLES, 8 * end
            tables.append(region.numbers if isinstance(region, FormulaTable) else _table_words(region))
            end += len(tables[-1])
    cycles = sym_int(sum(launch.rounds * launch.tasks * launch.cost for launch in plan.launches))
    words = [cycles, temporaries_size, plan.scratch_size(), launch_words]
    words += encode(plan, places.__getitem__, kernel_word)
    return [words, *tables]


def kernel_words(block: Sequence[int]) -> list[int]:
    """What names the kernel of each of a block's launches."""
    words, start = [], len(Block)
    for _ in range(block[Block.LAUNCHES]):
        words.append(block[start + Step.KERNEL])
        start += len(Step) + 2 * block[start + Step.WORDS]
    return words


def _table_words(table: Table) -> array.array[int]:
    return array.array("q", table.data.tobytes() + bytes(-table.data.nbytes % 8))


def address_of(words: array.array[int]) -> int:
    return words.buffer_info()[0]


def define_relocation() -> None:
    """Define `relocate(calls, blocks, numbers, workspace, program)` in the open module.

    `calls` is a count, and for each call its block's position in `blocks`, the number of its slots, and for each of
    those a slot and the position of an offset in `numbers`. The blocks' own temporaries start at byte `workspace`.
    """
    with define("relocate", 5) as (calls, blocks, numbers, workspace, program):
        _relocate(workspace, *(Pointer.at(address, I64) for address in (calls, blocks, numbers, program)))


def _relocate(workspace: Value, calls: Pointer, blocks: Pointer, numbers: Pointer, program: Pointer) -> None:
    call_start, written, launches = Variable(1), Variable(1), Variable(0)
    for _ in loop(calls[0]):
        call = calls + call_start.value
        block = Pointer.at(blocks[call[0]], I64)
        read = Variable(len(Block))
        for _ in loop(block[Block.LAUNCHES]):
            source, out = block + read.value, program + written.value
            for field in Step:
                out[field] = source[field]
            length = len(Step) + 2 * source[Step.WORDS]
            for at in loop(len(Step), length, 2):
                slot, constant = source[at], source[at + 1]
                is_table = slot == int(_TABLES)
                out[at] = select(is_table, int(Slot.ZERO), slot)
                out[at + 1] = constant + select(
                    is_table, block.address, select(slot == int(Slot.TEMPORARIES), workspace, 0)
                )
                with when(slot >= len(Slot)):
                    given = call + (2 + 2 * (slot - len(Slot)))
                    out[at], out[at + 1] = given[0], constant + numbers[given[1]]
            read.value += length
            written.value += length
        launches.value += block[Block.LAUNCHES]
        call_start.value += 2 + 2 * call[1]
    program[0] = launches.value


class Builtins(NamedTuple):
    """The generated functions of the same names. Each array is passed by its address."""

    first_that_holds: Callable[[int, int, int, int], int]
    relocate: Callable[[int, int, int, int, int], int]


def _call(name: str, *arguments: Object) -> None:
    return_object(Object.of_integer(call_function(name, *(x.integer() for x in arguments))))


def _first_that_holds(routines: Object, count: Object, inputs: Object, registers: Object) -> None:
    _call("first_that_holds", routines, count, inputs, registers)


def _relocate_builtin(calls: Object, blocks: Object, numbers: Object, workspace: Object, program: Object) -> None:
    _call("relocate", calls, blocks, numbers, workspace, program)


@functools.cache
def builtins() -> Builtins:
    def define_both() -> None:
        define_interpreter()
        define_relocation()

    bodies: dict[str, Any] = {"choose_routine": _first_that_holds, "relocate_blocks": _relocate_builtin}
    return Builtins(*make_builtins(bodies, define_both))
