"""What a snapshot reads on every call, as generated builtins, which visit objects far sooner than Python could."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from evenflame._codegen.control import loop, return_, when
from evenflame._codegen.cpython import Object, make_builtins, return_known, return_object
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_address, call_function, define, function_address

_TRAVERSE_SLOT = 71  # `Py_tp_traverse` in the stable ABI.


class HeapReads(NamedTuple):
    refer_to: Callable[[tuple[object, ...], tuple[object, ...]], bool]
    """Whether `gc.get_referents` of the first tuple's objects would give the very objects of the second."""
    words_at: Callable[[bytes], bytes]
    """The 64-bit words that lie at these addresses."""


def _define_visitor() -> None:
    with define("visit_referent", 2) as (referent, state):
        cursor = Pointer.at(state, I64)  # The next object that is expected, and the end of those.
        with when(cursor[0] == cursor[1]):
            return_(1)
        with when(Pointer.at(cursor[0], I64)[0] != referent):
            return_(1)
        cursor[0] += I64.size
        return_(0)


def _refer_to(objects: Object, expected: Object) -> None:
    cursor = local_array(I64, 2)
    cursor[0], cursor[1] = expected.items.address, (expected.items + expected.length).address
    for _, x in objects.enumerated():
        with when(call_function("PyObject_IS_GC", x.address, returns=I32) != 0):
            traverse = call_function("PyType_GetSlot", x.type.address, _TRAVERSE_SLOT)
            with when(traverse != 0):
                stopped = call_address(traverse, x.address, function_address("visit_referent"), cursor).to(I32)
                with when(stopped != 0):
                    return_known(False)
    with when(cursor[0] != cursor[1]):
        return_known(False)
    return_known(True)


def _words_at(addresses: Object) -> None:
    size = call_function("PyBytes_Size", addresses.address)
    result = Object.made_by("PyBytes_FromStringAndSize", 0, size)
    places, words = (Pointer.at(call_function("PyBytes_AsString", x.address), I64) for x in (addresses, result))
    for at in loop(size >> 3):
        words[at] = Pointer.at(places[at], I64)[0]
    return_object(result)


@functools.cache
def heap_reads() -> HeapReads:
    return HeapReads(*make_builtins({"refer_to": _refer_to, "words_at": _words_at}, _define_visitor))
