"""The loop that numbers a log's tensors, as a generated builtin. It runs over every call that is not replayed.

It describes the steps by their heads and their wiring, with no Python object for each, since most recordings only serve
to find a plan. The wiring is 64-bit words. A call has its count of tensors and then their numbers. A `Window` has
`WINDOW`, its storage's slot, and its offset or `OUTSIDE`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from evenflame._codegen.control import Variable, branches, loop, repeat_while, return_, when
from evenflame._codegen.cpython import Object, make_builtins, return_object
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function
from evenflame._codegen.values import Value, select
from evenflame._core.execution import KernelRunner
from evenflame._core.shortcut_entry import model_tensor

WINDOW = -1
OUTSIDE = -(1 << 62)

_WORDS_OF_A_WINDOW = 3
_SCRAMBLER = 0x1E3779B97F4A7C15  # Odd, with bits in no pattern, so that a product's high bits depend on all of a word.


def _checked(function: str, *arguments: Object) -> None:
    with when(call_function(function, *(x.address for x in arguments), returns=I32) != 0):
        return_(0)


def _words_in(room: Object, count: Value) -> Pointer:
    """Make a bytearray as long as `count` words, which are not initialised."""
    with when(call_function("PyByteArray_Resize", room.address, 8 * count, returns=I32) != 0):
        return_(0)
    return Pointer.at(call_function("PyByteArray_AsString", room.address), I64)


class _Numbers:
    """A hash table from places to their numbers, by open addressing. A row is a place, or 0, and its number."""

    def __init__(self, room: Object, most_places: Value) -> None:
        size = Variable(2)
        with repeat_while(lambda: size.value < 2 * most_places):
            size.value *= 2
        self._mask, self._rows = size.value - 1, _words_in(room, 2 * size.value)
        for row in loop(size.value):
            self._rows[2 * row] = 0
        self._count = Variable(0)

    def row_of(self, place: Object) -> Pointer:
        """The row that holds an equal place, or else the empty one where it belongs."""
        storage, offset, type = place[0].address, place[1].integer(), place[2].address
        row = Variable(((storage + offset) * _SCRAMBLER + type) * _SCRAMBLER >> 32 & self._mask)
        is_other = Variable(True)
        with repeat_while(lambda: is_other.value & (self._rows[2 * row.value] != 0)):
            held = Object(self._rows[2 * row.value])
            is_other.value = (held[0].address != storage) | (held[2].address != type) | (held[1].integer() != offset)
            row.value = (row.value + is_other.value.to(I64)) & self._mask
        return self._rows + 2 * row.value

    def add(self, place: Object, row: Pointer) -> None:
        """Each tensor takes a number, but a place is known by its first."""
        with when(row[0] == 0):
            row[0], row[1] = place.address, self._count.value
        self._count.value += 1


def _number_tensors(entries: Object, rooms: Object, lists: Object, note_write: Object) -> None:
    """`entries` is a tuple of tuples of tuples, and `rooms` two bytearrays to work in. It returns the wiring.

    `lists` holds a recording's containers, which are filled.
    """
    heads, numbers, storages, slots, outside, externals = (lists[at] for at in range(6))
    places = Variable(0)
    for _, entry in entries.enumerated():
        places.value += entry[1].length + entry[2].length
    table = _Numbers(rooms[0], places.value)
    wiring, length = _words_in(rooms[1], entries.length + (1 + _WORDS_OF_A_WINDOW) * places.value), Variable(0)

    def wire(*words: Value | int) -> None:
        for word in words:
            wiring[length.value] = word
            length.value += 1

    def add_storage(storage: Object) -> Object:
        """Return its slot, borrowed."""
        identity, slot = Object.of_integer(storage.address), Object.of_integer(storages.length)
        _checked("PyDict_SetItem", slots, identity, slot)
        _checked("PyList_Append", storages, storage)
        identity.release()
        slot.release()
        return slot

    def bring_in(place: Object) -> None:
        """Add the window for a tensor that no call has made."""
        storage, offset, type = (place[at] for at in range(3))
        identity = Object.of_integer(storage.address)
        slot = Variable(call_function("PyDict_GetItem", slots.address, identity.address))
        identity.release()
        with when(slot.value == 0):
            slot.value = add_storage(storage).address
            _checked("PySet_Add", outside, Object(slot.value))
        is_outside = call_function("PySet_Contains", outside.address, slot.value, returns=I32) == 1
        _checked("PyList_Append", heads, type)
        wire(WINDOW, Object(slot.value).integer(), select(is_outside, OUTSIDE, offset.integer()))
        with when(is_outside):
            fields = {"_storage": storage, "_counter": storage, "_offset": offset, "_type": type}
            tensor = Object.like(model_tensor(), **{name: x.owned() for name, x in fields.items()})
            _checked("PyList_Append", externals, tensor)
            tensor.release()

    for _, entry in entries.enumerated():
        runner, taken, made, given = (entry[at] for at in range(4))
        for _, place in taken.enumerated():
            with when((row := table.row_of(place))[0] == 0):
                bring_in(place)
                table.add(place, row)
        _checked("PyList_Append", heads, runner)
        wire(taken.length)
        for _, place in taken.enumerated():
            wire(table.row_of(place)[1])
        for position in loop(given.length):
            _checked("PyList_Append", numbers, given[position])
        for _, place in made.enumerated():
            table.add(place, table.row_of(place))
        with when(runner.type.is_(KernelRunner)):
            for is_write in branches(made.length == 0):
                if is_write:
                    note_write.call(runner, taken).release()
                    continue
                for _, place in made.enumerated():
                    add_storage(place[0])
    return_object(Object.made_by("PyBytes_FromStringAndSize", wiring, 8 * length.value))


@functools.cache
def numbering_builtin() -> Callable[..., bytes]:
    return make_builtins({"number_tensors": _number_tensors}, lambda: None)[0]
