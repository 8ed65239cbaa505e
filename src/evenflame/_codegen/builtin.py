"""The runtime as CPython builtins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from evenflame._codegen.control import Variable, branches, return_, when
from evenflame._codegen.cpython import Object, gil_released, make_builtins, return_object
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.runtime import LIBC_IMPORTS, Slot, define_runtime
from evenflame._codegen.scalars import F64, I32, I64
from evenflame._codegen.system import call_function

MAX_ARGUMENTS = 8192
_MOST_ARGUMENTS_ON_STACK = 256


class Header(IntEnum):
    """The words before a program, for its caller."""

    RELEASES_GIL = 0
    TEMPORARIES_SIZE = 1
    SCRATCH_SIZE = 2


class Builtins(NamedTuple):
    run: Callable[[int, int, int, int, tuple[float, ...]], bytes]
    """`run(header, pool, threads, workspace, arguments)`: empty, or a failed launch's position and detail."""
    address_of: Callable[[Any], int]
    """Where a contiguous buffer's bytes start."""


def _run(words: Object, pool: Object, threads: Object, workspace: Object, arguments: Object) -> None:
    header, start = Pointer.at(words.integer(), I64), workspace.integer()
    failure = local_array(I64, 2)
    # Room for the largest graph would overflow a small thread's stack.
    is_large = arguments.length > _MOST_ARGUMENTS_ON_STACK
    memory = Variable(local_array(I64, len(Slot) + _MOST_ARGUMENTS_ON_STACK).address)
    with when(is_large):
        memory.value = call_function("PyMem_Malloc", 8 * (len(Slot) + arguments.length))
        with when(memory.value == 0):
            return_(call_function("PyErr_NoMemory"))
    slots = Pointer.at(memory.value, I64)
    slots[Slot.ZERO], slots[Slot.TEMPORARIES], slots[Slot.SCRATCH] = 0, start, start + header[Header.TEMPORARIES_SIZE]
    for position, argument in arguments.enumerated():
        for is_float in branches(argument.type.is_(float)):
            if is_float:
                slots.cast(F64)[len(Slot) + position] = call_function("PyFloat_AsDouble", argument.address, returns=F64)
            else:
                slots[len(Slot) + position] = argument.integer()
    settings = pool.integer(), threads.integer(), header[Header.SCRATCH_SIZE]
    with gil_released(header[Header.RELEASES_GIL] != 0):
        failed = call_function("execute", header + len(Header), slots, *settings, failure)
    with when(is_large):
        call_function("PyMem_Free", slots)
    return_object(Object.made_by("PyBytes_FromStringAndSize", failure, 16 * failed))


def _address_of(buffer: Object) -> None:
    view = local_array(I64, 16)  # A Py_buffer, whose first field is the address.
    with when(call_function("PyObject_GetBuffer", buffer.address, view, 0, returns=I32) != 0):
        return_(0)
    address = view[0]
    call_function("PyBuffer_Release", view)
    return_object(Object.of_integer(address))


@functools.cache
def builtins() -> Builtins:
    return Builtins(*make_builtins({"run": _run, "address_of": _address_of}, define_runtime, LIBC_IMPORTS))
