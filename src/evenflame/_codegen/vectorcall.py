"""Python classes whose instances are called through generated code, by CPython's vectorcall protocol (PEP 590)."""

from __future__ import annotations

import ctypes
from types import FunctionType
from typing import Any, TypeVar

from evenflame._codegen.cpython_layouts import BASE_TYPE, FUNCTION_FLAGS, TYPE_FLAGS, MemberDefinition, word_of
from evenflame._codegen.jit import keep_forever

_Class = TypeVar("_Class", bound=type)

# From CPython's typeslots.h and structmember.h.
_SLOT_DESCR_GET, _SLOT_MEMBERS = 54, 72
_MEMBER_SSIZE_T, _READ_ONLY = 19, 1


class _TypeSlot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_TypeSlot)),
    )


def _make_base() -> Any:
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    from_spec = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(("PyType_FromSpec", ctypes.pythonapi))
    entry_offset = object.__basicsize__
    members = (MemberDefinition * 3)(
        MemberDefinition(b"_entry", _MEMBER_SSIZE_T, entry_offset, 0),
        MemberDefinition(b"__vectorcalloffset__", _MEMBER_SSIZE_T, entry_offset, _READ_ONLY),
    )
    slots = (_TypeSlot * 3)(
        _TypeSlot(_SLOT_MEMBERS, ctypes.addressof(keep_forever(members))),
        _TypeSlot(_SLOT_DESCR_GET, get_slot(FunctionType, _SLOT_DESCR_GET)),
    )
    spec = _TypeSpec(b"evenflame.NativeCallable", entry_offset + 8, 0, BASE_TYPE, slots)
    return from_spec(ctypes.addressof(keep_forever(spec)))


NativeCallable = _make_base()
"""A base class that binds as a method, as a function does.

An instance's `_entry` is the address of the C function `entry(self, arguments, count, keyword_names)` that takes its
calls. While that is 0, they go to the class's `__call__`.
"""


def with_vectorcall(cls: _Class) -> _Class:
    """Finish a subclass of `NativeCallable`. Python has no API that gives these flags to a class written in Python.

    `x.method()` is specialised by the interpreter only if the method's class is immutable, so it becomes so.
    """
    word_of(cls, TYPE_FLAGS).value |= FUNCTION_FLAGS
    return cls
