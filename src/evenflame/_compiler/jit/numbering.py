"""The loop that numbers a log's tensors, as a generated builtin. It runs over every call that is not replayed."""

from __future__ import annotations

import functools
from collections.abc import Callable

from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object, make_builtins, return_known
from evenflame._codegen.scalars import I32
from evenflame._codegen.system import call_function
from evenflame._core.execution import KernelRunner


def _checked(function: str, *arguments: Object) -> None:
    with when(call_function(function, *(x.address for x in arguments), returns=I32) != 0):
        return_(0)


def _number_tensors(entries: Object, numbered: Object, lists: Object, bring_in: Object, note_write: Object) -> None:
    """`entries` is a tuple of tuples of tuples. `lists` holds a recording's steps, numbers, storages and slots."""
    steps, numbers, storages, slots = (lists[at] for at in range(4))
    count = Variable(0)

    def known_number(place: Object) -> Object:
        return Object(call_function("PyDict_GetItem", numbered.address, place.address))

    def give_number(place: Object) -> None:
        number = Object.of_integer(count.value)
        Object.made_by("PyDict_SetDefault", numbered, place, number)
        number.release()
        count.value += 1

    for _, entry in entries.enumerated():
        runner, taken, made, given = (entry[at] for at in range(4))
        for _, place in taken.enumerated():
            with when(known_number(place).address == 0):
                bring_in.call(place).release()
                give_number(place)
        step = Object.made_by("PyTuple_New", taken.length + 1)
        step[0] = runner.owned()
        for position, place in taken.enumerated():
            step[position + 1] = known_number(place).owned()
        _checked("PyList_Append", steps, step)
        step.release()
        for position in loop(given.length):
            _checked("PyList_Append", numbers, given[position])
        for _, place in made.enumerated():
            give_number(place)
        with when(runner.type.is_(KernelRunner)):
            for is_write in branches(made.length == 0):
                if is_write:
                    note_write.call(runner, taken).release()
                    continue
                for _, place in made.enumerated():
                    identity, slot = Object.of_integer(place[0].address), Object.of_integer(storages.length)
                    _checked("PyDict_SetItem", slots, identity, slot)
                    _checked("PyList_Append", storages, place[0])
                    identity.release()
                    slot.release()
    return_known(None)


@functools.cache
def numbering_builtin() -> Callable[..., None]:
    return make_builtins({"number_tensors": _number_tensors}, lambda: None)[0]  # type: ignore[no-any-return]
