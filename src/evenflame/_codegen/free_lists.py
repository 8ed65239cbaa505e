"""The heap's bookkeeping, in generated code: in Python it took longer than a kernel on the block that it found.

A range of addresses is a pair of its start and its rank, which is its chunk's number and then its size in one word. The
free ranges are listed twice: by start, to join neighbours, and by rank, to find the best fit in the earliest chunk.
A block's owner is a capsule, whose destructor gives it back. None of this runs Python code or lets go of the GIL, so
threads, signal handlers and forks always find the lists whole.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from evenflame._codegen.control import Variable, loop, repeat_while, return_, when
from evenflame._codegen.cpython import Object, make_builtins, return_known, return_object
from evenflame._codegen.jit import keep_forever
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define, function_address
from evenflame._codegen.values import Value, select

SIZE_BITS = 32
CHUNK_SIZE = 1 << 26
_SIZE = (1 << SIZE_BITS) - 1
_MOST_RETURNED = 16


class Word(IntEnum):
    """The words of `state`."""

    COUNT = 0
    ROOM = 1
    """The most ranges that the chunks could be cut into."""
    BY_START = 2
    BY_RANK = 3
    MAY_HAVE_IDLE_CHUNK = 4
    RETURNED_COUNT = 5
    RETURNED = 6
    """The first of the blocks that came back lately, and are not yet listed."""


state = keep_forever(array.array("q", bytes(8 * (Word.RETURNED + 2 * _MOST_RETURNED))))


def _state() -> Pointer:
    return Pointer.at(Object.known(state.buffer_info()[0]).integer(), I64)


def _pair(words: Pointer, table: Word, position: Value) -> Pointer:
    return Pointer.at(words[table], I64) + 2 * position


def _search(words: Pointer, table: Word, first: Value, second: Value | int) -> Value:
    """How many of a list's pairs come before this one."""
    return call_function("search", words[table], words[Word.COUNT], first, second)


def _define_search() -> None:
    with define("search", 4) as (table, count, first, second):
        low, high = Variable(0), Variable(count)
        with repeat_while(lambda: low.value < high.value):
            middle = (low.value + high.value) >> 1
            pair = Pointer.at(table, I64) + 2 * middle
            is_before = (pair[0] < first) | ((pair[0] == first) & (pair[1] < second))
            low.value, high.value = select(is_before, middle + 1, low.value), select(is_before, high.value, middle)
        return_(low.value)


def _define_edits() -> None:
    """`list_range(state, start, rank)` and `unlist_range`, which keep both lists in order."""
    for name, step in (("list_range", 1), ("unlist_range", -1)):
        with define(name, 3) as (address, start, rank):
            words = Pointer.at(address, I64)
            for table, key in ((Word.BY_START, (start, rank)), (Word.BY_RANK, (rank, start))):
                position = _search(words, table, *key)
                moved = position if step > 0 else position + 1
                source = _pair(words, table, moved)
                call_function("memmove", source + 2 * step, source, 16 * (words[Word.COUNT] - moved))
                if step > 0:
                    source[0], source[1] = key
            words[Word.COUNT] += step
            return_(0)


def _define_collect() -> None:
    """`collect(state)` lists the blocks that have come back, joined with their free neighbours."""
    with define("collect", 1) as (address,):
        words = Pointer.at(address, I64)
        for at in loop(words[Word.RETURNED_COUNT]):
            block = words + (2 * at + Word.RETURNED)
            start, rank = Variable(block[0]), Variable(block[1])
            following = _search(words, Word.BY_START, start.value, 0)
            for position in (following, following - 1):
                with when((position >= 0) & (position < words[Word.COUNT])):
                    other, other_rank = (_pair(words, Word.BY_START, position)[part] for part in range(2))
                    is_before = other + (other_rank & _SIZE) == start.value
                    with when(is_before | (start.value + (rank.value & _SIZE) == other)):
                        call_function("unlist_range", address, other, other_rank)
                        start.value = select(is_before, other, start.value)
                        rank.value += other_rank & _SIZE
            call_function("list_range", address, start.value, rank.value)
            words[Word.MAY_HAVE_IDLE_CHUNK] |= (rank.value & _SIZE >= CHUNK_SIZE).to(I64)
        words[Word.RETURNED_COUNT] = 0
        return_(0)


def _define_give_back() -> None:
    with define("give_back", 2) as (start, rank):
        words = _state()
        with when(words[Word.RETURNED_COUNT] == _MOST_RETURNED):
            call_function("collect", words)
        block = words + (2 * words[Word.RETURNED_COUNT] + Word.RETURNED)
        block[0], block[1] = start, rank
        words[Word.RETURNED_COUNT] += 1
        return_(0)
    with define("drop_owner", 1) as (capsule,):
        start, rank = call_function("PyCapsule_GetPointer", capsule, 0), call_function("PyCapsule_GetContext", capsule)
        return_(call_function("give_back", start, rank))


def _best_fit(words: Pointer, size: Value) -> tuple[Value, Value]:
    """Cut a block from the low end of a range. Pages that were never touched are in the largest one, and so stay so."""
    call_function("collect", words)
    position, is_found = Variable(_search(words, Word.BY_RANK, size, 0)), Variable(False)
    with repeat_while(lambda: ~is_found.value & (position.value < words[Word.COUNT])):
        smallest = _pair(words, Word.BY_RANK, position.value)[0]
        is_found.value = smallest & _SIZE >= size
        with when(~is_found.value):
            position.value = _search(words, Word.BY_RANK, (smallest & ~_SIZE) + size, 0)
    with when(~is_found.value):
        return_known(None)
    rank, start = (_pair(words, Word.BY_RANK, position.value)[part] for part in range(2))
    call_function("unlist_range", words, start, rank)
    with when(rank & _SIZE > size):
        call_function("list_range", words, start + size, rank - size)
    return start, (rank & ~_SIZE) + size


def _take(wanted: Object) -> None:
    words, size, start, rank = _state(), wanted.integer(), Variable(0), Variable(0)
    # The block that came back last is the likeliest to fit exactly, and to be in the cache.
    latest = words + (2 * words[Word.RETURNED_COUNT] + Word.RETURNED - 2)
    with when((words[Word.RETURNED_COUNT] > 0) & (latest[1] & _SIZE == size)):
        start.value, rank.value = latest[0], latest[1]
        words[Word.RETURNED_COUNT] -= 1
    with when(start.value == 0):
        start.value, rank.value = _best_fit(words, size)
    owner = Object.made_by("PyCapsule_New", start.value, 0, function_address("drop_owner"))
    call_function("PyCapsule_SetContext", owner.address, rank.value, returns=I32)
    memory = Object.made_by("PyTuple_New", 2)
    memory[0], memory[1] = owner, Object.of_integer(start.value)
    return_object(memory)


def _add(start: Object, rank: Object, most_ranges: Object) -> None:
    words = _state()
    room = words[Word.ROOM] + most_ranges.integer()
    for table in (Word.BY_START, Word.BY_RANK):
        grown = call_function("PyMem_Realloc", words[table], 16 * room)
        with when(grown == 0):
            return_(call_function("PyErr_NoMemory"))
        words[table] = grown
    words[Word.ROOM] = room
    call_function("list_range", words, start.integer(), rank.integer())
    return_known(None)


def _return_unless_listed(words: Pointer, start: Value, rank: Value) -> None:
    call_function("collect", words)
    with when(_search(words, Word.BY_START, start, rank) == _search(words, Word.BY_START, start, rank + 1)):
        return_known(False)


def _is_idle(start: Object, rank: Object) -> None:
    _return_unless_listed(_state(), start.integer(), rank.integer())
    return_known(True)


def _remove(start: Object, rank: Object, most_ranges: Object) -> None:
    words = _state()
    _return_unless_listed(words, start.integer(), rank.integer())
    call_function("unlist_range", words, start.integer(), rank.integer())
    words[Word.ROOM] -= most_ranges.integer()
    return_known(True)


class FreeLists(NamedTuple):
    take: Callable[[int], Any]
    """From a size to the owner and the address of a block, or to None if no range is so large."""
    add: Callable[[int, int, int], None]
    """List a chunk, given its start, its rank, and the most ranges that it could be cut into."""
    is_idle: Callable[[int, int], bool]
    remove: Callable[[int, int, int], bool]
    """Undo `add` if the chunk is idle, and say whether it was."""


@functools.cache
def free_lists() -> FreeLists:
    def define_helpers() -> None:
        _define_search()
        _define_edits()
        _define_collect()
        _define_give_back()

    bodies: dict[str, Any] = {"take": _take, "add": _add, "is_idle": _is_idle, "remove": _remove}
    return FreeLists(*make_builtins(bodies, define_helpers, ["memmove"]))
