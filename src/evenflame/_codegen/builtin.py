"""The runtime as CPython builtins, which cost a hundredth of a ctypes call."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from evenflame._codegen import emitter, jit
from evenflame._codegen.control import Variable, branches, leave, loop, when
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.runtime import LIBC_IMPORTS, Slot, define_runtime
from evenflame._codegen.scalars import F64, I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.targets import host_target
from evenflame._codegen.values import Value

MAX_ARGUMENTS = 8192

_METH_FASTCALL = 0x80
_PYTHON_IMPORTS = (
    "PyBuffer_Release",
    "PyBytes_FromStringAndSize",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyFloat_Type",
    "PyLong_AsUnsignedLongLongMask",
    "PyLong_FromLongLong",
    "PyObject_GetBuffer",
)


class Header(IntEnum):
    """The words before a program, for its caller."""

    RELEASES_GIL = 0
    TEMPORARIES_SIZE = 1
    SCRATCH_SIZE = 2


class Builtins(NamedTuple):
    run: Callable[..., bytes]
    """`run(header, pool, threads, workspace, *arguments)`: empty, or a failed launch's position and detail."""
    address_of: Callable[[Any], int]
    """Where a contiguous buffer's bytes start."""


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _integer(python_object: Value) -> Value:
    return call_function("PyLong_AsUnsignedLongLongMask", python_object)


def _run(objects: Pointer, count: Value) -> None:
    header = Pointer.at(_integer(objects[0]), I64)
    pool, threads, workspace = (_integer(objects[position]) for position in (1, 2, 3))
    slots, failure = local_array(I64, len(Slot) + MAX_ARGUMENTS), local_array(I64, 2)
    slots[Slot.ZERO], slots[Slot.TEMPORARIES] = 0, workspace
    slots[Slot.SCRATCH] = workspace + header[Header.TEMPORARIES_SIZE]
    emitter.module().globals["PyFloat_Type"] = "@PyFloat_Type = external global i64"
    type_field = object.__basicsize__ // 8 - 1
    for position in loop(count - 4):
        argument = objects[4 + position]
        for is_float in branches(Pointer.at(argument, I64)[type_field] == Pointer(I64, "@PyFloat_Type").address):
            if is_float:
                slots.cast(F64)[len(Slot) + position] = call_function("PyFloat_AsDouble", argument, returns=F64)
            else:
                slots[len(Slot) + position] = _integer(argument)
    releases_gil, interpreter = header[Header.RELEASES_GIL] != 0, Variable(0)
    with when(releases_gil):
        interpreter.value = call_function("PyEval_SaveThread")
    program, scratch_size = header + len(Header), header[Header.SCRATCH_SIZE]
    failed = call_function("execute", program, slots, pool, threads, scratch_size, failure)
    with when(releases_gil):
        call_function("PyEval_RestoreThread", interpreter.value)
    leave(call_function("PyBytes_FromStringAndSize", failure, 16 * failed))


def _address_of(objects: Pointer) -> None:
    view = local_array(I64, 16)  # A Py_buffer, whose first field is the address.
    with when(call_function("PyObject_GetBuffer", objects[0], view, 0, returns=I32) != 0):
        leave(0)
    address = view[0]
    call_function("PyBuffer_Release", view)
    leave(call_function("PyLong_FromLongLong", address))


def source() -> str:
    with emitter.new_module(host_target()) as module:
        define_runtime()
        with define("run", 3, exported=True) as (_, objects, count):
            _run(Pointer.at(objects, I64), count)
        with define("address_of", 3, exported=True) as (_, objects, _):
            _address_of(Pointer.at(objects, I64))
        return module.text()


def _immortal_builtin(name: str, address: int) -> Any:
    definition = jit.keep_forever(_MethodDefinition(name.encode(), address, _METH_FASTCALL, None))
    create = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
    return create(ctypes.addressof(definition), None, None)


@functools.cache
def builtins() -> Builtins:
    process = ctypes.CDLL(None)
    imports = {name: ctypes.cast(process[name], ctypes.c_void_p).value or 0 for name in LIBC_IMPORTS + _PYTHON_IMPORTS}
    addresses = jit.load(source(), host_target(), Builtins._fields, imports)
    return Builtins(*map(_immortal_builtin, Builtins._fields, addresses))
