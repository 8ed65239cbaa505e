"""What generated code assumes about CPython's objects, and the start-up check that this interpreter agrees.

None of it is in the stable ABI. Each assumption is tried on an object whose contents are known, so that a Python which
has changed gets a message on import instead of a crash in some later call.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

HEADER_WORDS = object.__basicsize__ // 8
"""An object's type is the last of these, and the length of a tuple or list comes next."""
FIRST_TUPLE_ITEM = tuple.__basicsize__ // 8
TYPE_FLAGS = 21
"""The word of a type object that is `tp_flags`."""

DICT_VERSION = HEADER_WORDS + 1 if sys.version_info < (3, 13) else None
"""Until 3.13, a dict gets a new version on every change (PEP 509). It follows the header and the size."""

# From CPython's object.h.
IMMUTABLE, BASE_TYPE, HAS_VECTORCALL, METHOD_DESCRIPTOR = 1 << 8, 1 << 10, 1 << 11, 1 << 17
FUNCTION_FLAGS = IMMUTABLE | HAS_VECTORCALL | METHOD_DESCRIPTOR

_DESCRIPTOR_FIELDS = 4
"""Of a slot's descriptor, after the header: its class, its name, its qualified name and its `MemberDefinition`."""


class MemberDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def word_of(thing: object, position: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(id(thing) + 8 * position)


def slot_position(kind: type, name: str) -> int:
    """The word of an instance that holds one of its class's `__slots__`."""
    definition = word_of(getattr(kind, name), HEADER_WORDS + _DESCRIPTOR_FIELDS - 1).value
    return int(MemberDefinition.from_address(definition).offset) // 8


class _Probe:
    __slots__ = ("first", "second")


def _assumptions() -> Iterator[tuple[str, bool]]:
    """In an order in which each is safe to try once those before it hold."""
    yield "it is CPython", sys.implementation.name == "cpython"
    yield "pointers have 64 bits", ctypes.sizeof(ctypes.c_void_p) == 8
    yield "it has a global interpreter lock", "t" not in getattr(sys, "abiflags", "")
    probe: Any = _Probe()
    items = probe, None, _Probe
    probe.first, probe.second = None, _Probe
    yield "an object's header ends with its type", word_of(probe, HEADER_WORDS - 1).value == id(_Probe)
    lengths = [word_of(sequence, HEADER_WORDS).value for sequence in (items, [*items, None])]
    yield "the length of a tuple or list follows its header", lengths == [3, 4]
    found = [word_of(items, FIRST_TUPLE_ITEM + at).value for at in range(len(items))]
    yield "a tuple ends with its items", found == list(map(id, items))
    yield "a type's flags are where they were", word_of(_Probe, TYPE_FLAGS).value == _Probe.__flags__
    flags = [kind.__flags__ & (FUNCTION_FLAGS | BASE_TYPE) for kind in (FunctionType, _Probe)]
    yield "a type's flags mean what they did", flags == [FUNCTION_FLAGS, BASE_TYPE]
    descriptor = vars(_Probe)["second"]
    has_size = type(descriptor).__basicsize__ == 8 * (HEADER_WORDS + _DESCRIPTOR_FIELDS)
    start = [word_of(descriptor, HEADER_WORDS + at).value for at in range(2)]
    yield "a slot's descriptor has its usual fields", has_size and start == [id(_Probe), id(descriptor.__name__)]
    position = slot_position(_Probe, "second")
    is_inside = HEADER_WORDS <= position < _Probe.__basicsize__ // 8
    yield "a slot is where its descriptor says", is_inside and word_of(probe, position).value == id(_Probe)
    if DICT_VERSION is not None:
        table: dict[str, Any] = {"key": None}
        before = word_of(table, DICT_VERSION).value
        table["key"] = probe
        yield "a dict's version follows its size", word_of(table, DICT_VERSION).value > before
    yield "it exports _PyType_Lookup", hasattr(ctypes.pythonapi, "_PyType_Lookup")


def check_interpreter() -> None:
    for assumption, holds in _assumptions():
        if not holds:
            raise ImportError(
                f"evenflame cannot run on this {sys.implementation.name} {sys.version.split()[0]}: its "
                f"generated code assumes that {assumption}. Use a standard 64-bit build of CPython 3.11 to 3.15, or a "
                "newer evenflame."
            )
