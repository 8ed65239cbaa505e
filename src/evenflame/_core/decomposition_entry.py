"""The generated code that looks an operator's call up among the `decompositions`, and makes their steps."""

from __future__ import annotations

import array
from collections.abc import Callable
from typing import Any

from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value, select
from evenflame._core import devices
from evenflame._core.decompositions import MOST_OPERANDS, MOST_VALUES, Decomposition, Step
from evenflame._core.execution import runners
from evenflame._core.interpreters import EMPTY, Stack
from evenflame._core.modes import modes
from evenflame._core.native import MOST_KEYED
from evenflame._core.operator_entry import COUNT_MASK, define_routing, route_if_needed
from evenflame._core.operator_object import Operator
from evenflame._core.shortcut_entry import share_escaped_bytes
from evenflame._core.storage import Pending, Storage
from evenflame._core.tensor import Tensor

CALLS_BEFORE_WATCHING = array.array("q", [32])
"""Watching a call costs about as much as this many calls would save."""
_COUNTED, _WAYS = 4096, 4
_counts = array.array("q", bytes(16 * _COUNTED))
"""For the calls with no decomposition: a key's hash and how often it came.

The hash names a set of `_WAYS` entries, latest first. With one place for each, two calls of a loop that met there
would keep resetting each other's count.
"""
_REFUSED = MOST_KEYED + 1


def _words_of(numbers: array.array[int]) -> Pointer:
    return Pointer.at(Object.known(numbers.buffer_info()[0]).integer(), I64)


def _counted(hashed: Value) -> Pointer:
    """Count one more call with this hash, and return its entry."""
    entries = _words_of(_counts) + 2 * (hashed & _COUNTED - _WAYS)
    way, count = Variable(_WAYS - 1), Variable(0)
    for at in loop(_WAYS):
        with when(entries[2 * at] == hashed):
            way.value, count.value = at, entries[2 * at + 1]
    for done in loop(way.value):
        place = entries + 2 * (way.value - done)
        place[0], place[1] = place[-2], place[-1]
    entries[0], entries[1] = hashed, count.value + 1
    return entries


def _define_spell_argument() -> None:
    """`spell_argument(x, key, count, tensors)`, as `native`'s `spell`. `tensors` is a count, then a list."""
    with define("spell_argument", 4) as (address, first, count, listed):
        x, key, tensors = Object(address), Pointer.at(first, I64) + 2 * count, Pointer.at(listed, I64)
        with when(count + 1 >= MOST_KEYED):
            return_(_REFUSED)
        key[0] = x.type.address
        with when(call_function("is_tensor", address) != 0):
            storage, base = (x.slot(Tensor, name, checked=False) for name in ("_storage", "_base"))
            with when(x.slot(Tensor, "_autograd", checked=False).address == 0):
                return_(_REFUSED)
            with when(~(storage.type.is_(Storage) | storage.type.is_(Pending))):
                return_(_REFUSED)
            requires_grad, relatives = Variable(x.slot(Tensor, "_requires_grad", checked=False).is_(True)), Variable(0)
            with when(~base.is_(None)):
                requires_grad.value |= ~base.slot(Tensor, "_node", checked=False).is_(None)
            for position in loop(tensors[0]):
                earlier = Object(tensors[1 + position])
                theirs = earlier.slot(Tensor, "_storage", checked=False)
                # 1 for the same storage, 2 for the same tensor, and 3 for another storage over the same bytes.
                relation = (earlier.address == address).to(I64) + 1
                other = 3 * share_escaped_bytes(theirs, storage).to(I64)
                relatives.value |= select(theirs.address == storage.address, relation, other) << 2 * position
            is_escaped = storage.slot(Storage, "escaped", checked=False).is_(True)
            key[1] = x.slot(Tensor, "_type", checked=False).address
            key[2], key[3] = requires_grad.value.to(I64) + 2 * is_escaped.to(I64), relatives.value
            tensors[0] += 1
            tensors[tensors[0]] = address
            return_(count + 2)
        with when(x.type.is_(devices.device)):
            key[1] = address
            return_(count + 1)
        is_list = x.type.is_(list)
        with when(is_list | x.is_instance(tuple)):
            key[1], total = x.length, Variable(count + 1)
            with when(x.length > MOST_KEYED):
                return_(_REFUSED)
            for position in loop(x.length):
                item = Variable(0)
                for in_list in branches(is_list):
                    item.value = call_function("PyList_GetItem", address, position) if in_list else x[position].address
                total.value = call_function("spell_argument", item.value, first, total.value, listed)
            return_(total.value)
        return_(call_function("spell", address, first, count))


def _define_run_steps() -> None:
    """`run_steps(decomposition, tensors)`, where `tensors` is as `spell_argument` left it."""
    with define("run_steps", 2) as (address, listed):
        decomposition, tensors = Object(address), Pointer.at(listed, I64)
        values, arguments = local_array(I64, MOST_VALUES), local_array(I64, MOST_OPERANDS + 2)
        constants, count = decomposition.field(Decomposition, "constants"), Variable(tensors[0])
        for position in loop(count.value):
            # A list that held one may change while a kernel runs.
            values[position] = Object(tensors[1 + position]).owned().address

        def value_at(position: Object) -> Value:
            at, found = position.integer(), Variable(0)
            for is_constant in branches(at < 0):
                found.value = constants[-1 - at].address if is_constant else values[at]
            return found.value

        def finish(result: Value | int) -> None:
            for position in loop(count.value):
                Object(values[position]).release()  # It may be null.
            return_(result)

        for _, step in decomposition.field(Decomposition, "steps").enumerated():
            given, names = step.field(Step, "arguments"), step.field(Step, "keyword_names")
            for position, argument in given.enumerated():
                arguments[position] = value_at(argument)
            positional, keywords = given.length - (~names.is_(None)).to(I64), select(names.is_(None), 0, names.address)
            function = step.field(Step, "function")
            result = Object(call_function("PyObject_Vectorcall", function.address, arguments, positional, keywords))
            with when(result.address == 0):
                finish(0)
            unpacked = step.field(Step, "unpacked").integer()
            for is_alone in branches(unpacked < 0):
                if is_alone:
                    values[count.value] = result.address
                    count.value += 1
                else:
                    for position in loop(unpacked):
                        values[count.value + position] = result[position].owned().address
                    count.value += unpacked
                    result.release()
            for _, used in step.field(Step, "last_used").enumerated():
                done, values[used.integer()] = Object(values[used.integer()]), 0
                done.release()
        finish(Object(value_at(decomposition.field(Decomposition, "result"))).owned().address)


def define_decomposing_entry(watch: Callable[..., Any]) -> None:
    """Define `call_decomposed`, a vectorcall entry for operators. `spell` and `is_tensor` must be in the module."""
    define_routing(Operator, Tensor)
    _define_spell_argument()
    _define_run_steps()
    with define("call_decomposed", 4, exported=True) as (address, first, flagged_count, keyword_names):
        route_if_needed(Operator, address, first, flagged_count, keyword_names)
        operator, arguments, names = Object(address), Pointer.at(first, I64), Object(keyword_names)
        count = Variable(flagged_count & COUNT_MASK)

        def call_definition() -> None:
            definition = operator.slot(Operator, "definition")
            return_(call_function("PyObject_Vectorcall", definition.address, first, flagged_count, keyword_names))

        settings = Object.known(modes).attribute("__dict__")
        settings.release()  # `modes` still holds it.

        def setting(name: str) -> Object:
            return Object(call_function("PyDict_GetItem", settings.address, Object.known(name).address))

        # A tracer that logs in generated code sees only primitives' calls, which a decomposition makes all the same.
        is_plain = (stack := setting("stack")).is_(EMPTY) | (stack.slot(Stack, "native_entry").integer() != 0)
        with when(~(is_plain & setting("autocast").is_(None) & setting("device").is_(None))):
            call_definition()
        key, tensors, total = local_array(I64, 2 * MOST_KEYED), local_array(I64, MOST_KEYED), Variable(1)
        key[0], key[1], tensors[0] = address, setting("grad").address, 0
        with when(keyword_names != 0):
            count.value += names.length
            total.value = call_function("spell", keyword_names, key, total.value)
        for position in loop(count.value):
            total.value = call_function("spell_argument", arguments[position], key, total.value, tensors)
        with when(total.value > MOST_KEYED):
            call_definition()

        spelling = Object.made_by("PyBytes_FromStringAndSize", key, 16 * total.value)
        found = Object(call_function("PyDict_GetItem", Object.known(runners.decompositions).address, spelling.address))
        with when(found.address != 0):
            spelling.release()
            with when(found.is_(None)):
                call_definition()
            result = call_function("run_steps", found.owned().address, tensors)
            found.release()
            return_(result)

        entry = _counted(call_function("PyObject_Hash", spelling.address))
        with when(entry[1] < _words_of(CALLS_BEFORE_WATCHING)[0]):
            spelling.release()
            call_definition()
        entry[1], given = 0, Object.made_by("PyTuple_New", count.value)
        for position in loop(count.value):
            given[position] = Object(arguments[position]).owned()
        names_or_none = Object(select(keyword_names == 0, Object.known(None).address, keyword_names))
        result = Object.known(watch).try_call(spelling, operator, given, names_or_none)
        spelling.release()
        given.release()
        return_(result)
