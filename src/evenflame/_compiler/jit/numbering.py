"""The loop that numbers a log's tensors, as a generated builtin. It runs over every call that is not replayed."""

from __future__ import annotations

import functools
from collections.abc import Callable

from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object, make_builtins, return_known
from evenflame._codegen.scalars import I32
from evenflame._codegen.system import call_function
from evenflame._codegen.values import select
from evenflame._compiler.tracing.trace import Window
from evenflame._core.execution import KernelRunner
from evenflame._core.shortcut_entry import model_tensor


def _checked(function: str, *arguments: Object) -> None:
    with when(call_function(function, *(x.address for x in arguments), returns=I32) != 0):
        return_(0)


def _number_tensors(entries: Object, numbered: Object, lists: Object, note_write: Object) -> None:
    """`entries` is a tuple of tuples of tuples. `lists` holds a recording's containers, which are filled."""
    steps, numbers, storages, slots, outside, externals = (lists[at] for at in range(6))
    count = Variable(0)

    def add_storage(storage: Object) -> Object:
        """Return its slot, borrowed."""
        identity, slot = Object.of_integer(storage.address), Object.of_integer(storages.length)
        _checked("PyDict_SetItem", slots, identity, slot)
        _checked("PyList_Append", storages, storage)
        identity.release()
        slot.release()
        return slot

    def bring_in(place: Object) -> None:
        """Add the `Window` for a tensor that no call has made."""
        storage, offset, type = (place[at] for at in range(3))
        identity = Object.of_integer(storage.address)
        slot = Variable(call_function("PyDict_GetItem", slots.address, identity.address))
        identity.release()
        with when(slot.value == 0):
            slot.value = add_storage(storage).address
            _checked("PySet_Add", outside, Object(slot.value))
        is_outside = call_function("PySet_Contains", outside.address, slot.value, returns=I32) == 1
        window = Object.made_by("PyType_GenericAlloc", Object.known(Window), len(Window._fields))
        window[0], window[1] = type.owned(), Object(slot.value).owned()
        window[2] = Object(select(is_outside, Object.known(None).address, offset.address)).owned()
        _checked("PyList_Append", steps, window)
        window.release()
        with when(is_outside):
            fields = {"_storage": storage, "_counter": storage, "_offset": offset, "_type": type}
            tensor = Object.like(model_tensor(), **{name: x.owned() for name, x in fields.items()})
            _checked("PyList_Append", externals, tensor)
            tensor.release()

    def give_number(place: Object) -> Object:
        """Return the place's first number, borrowed."""
        number = Object.of_integer(count.value)
        first = Object.made_by("PyDict_SetDefault", numbered, place, number)
        number.release()
        count.value += 1
        return first

    for _, entry in entries.enumerated():
        runner, taken, made, given = (entry[at] for at in range(4))
        step = Object.made_by("PyTuple_New", taken.length + 1)
        step[0] = runner.owned()
        for position, place in taken.enumerated():
            number = Variable(call_function("PyDict_GetItem", numbered.address, place.address))
            with when(number.value == 0):
                bring_in(place)
                number.value = give_number(place).address
            step[position + 1] = Object(number.value).owned()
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
                    add_storage(place[0])
    return_known(None)


@functools.cache
def numbering_builtin() -> Callable[..., None]:
    return make_builtins({"number_tensors": _number_tensors}, lambda: None)[0]
