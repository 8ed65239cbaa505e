"""The generated code that every operator call enters first.

Unless a mode, an argument's class or a keyword needs attention, it calls the operator's definition itself. So a
program pays for modes only while its own thread has one, and tracebacks show no frame of ours before the definition.
"""

from __future__ import annotations

import functools
from types import NoneType
from typing import Any

from evenflame._codegen.control import branches, loop, return_, when
from evenflame._codegen.cpython import Object, load_functions
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value
from evenflame._core.mode_blocks import entered_modes
from evenflame._core.modes import modes
from evenflame._core.overrides import disabled_torch_function

COUNT_MASK = (1 << 63) - 1
"""The top bit of a vectorcall's count is a flag."""
_DEEPEST = 2
"""How far into lists, tuples and slices to look, as in `x[1:n, 2]`."""


def _thread_setting_is(name: Object, value: object) -> Value:
    setting = Object.made_by("PyObject_GetAttr", Object.known(modes), name)
    setting.release()  # `modes` still holds it.
    return setting.is_(value)


def _class_attribute(kind: Object, name: str) -> Object:
    """Borrowed, and null if there is none. CPython caches these look-ups."""
    return Object(call_function("_PyType_Lookup", kind.address, Object.known(name).address))


def _define_overrides(tensor_class: type) -> None:
    """`overrides(x, depth)`: whether `x` is, or holds, something whose class wants to see the call."""
    with define("overrides", 2) as (address, depth):
        x = Object(address)
        kind = x.type
        with when(functools.reduce(Value.__or__, map(kind.is_, (tensor_class, int, float, NoneType, bool)))):
            return_(0)

        def look_into(item: Value) -> None:
            with when(depth < _DEEPEST), when(call_function("overrides", item, depth + 1) != 0):
                return_(1)

        with when(kind.is_(slice)):
            for end in ("start", "stop", "step"):
                look_into(x.slot(slice, end).address)
            return_(0)
        with when(kind.is_(list)):
            for position in loop(x.length):
                look_into(call_function("PyList_GetItem", address, position))
            return_(0)
        with when(x.is_instance(tuple)):
            for _, item in x.enumerated():
                look_into(item.address)
            return_(0)

        for marker in ("__torch_dispatch__", "_has_sparse_rules"):
            with when(_class_attribute(kind, marker).address != 0):
                return_(1)
        handler = _class_attribute(kind, "__torch_function__")
        with when((handler.address == 0) | handler.is_(disabled_torch_function)):
            return_(0)
        with when(handler.type.is_(staticmethod)):  # noqa: SIM117
            with when(handler.slot(staticmethod, "__func__").is_(disabled_torch_function)):
                return_(0)
        return_(1)


def _define_needs_routing(operator_class: type, tensor_class: type) -> None:
    """`needs_routing(operator, arguments, count, keyword_names)`."""
    with define("needs_routing", 4) as (address, arguments, count, keyword_names):
        operator, names = Object(address), Object(keyword_names)
        with when(Object.known(entered_modes).length != 0):
            for setting, when_off in (("function_modes", ()), ("profiler", None)):
                with when(~_thread_setting_is(Object.known(setting), when_off)):
                    return_(1)
        with when(~operator.slot(operator_class, "autocast_rule").is_(None)):  # noqa: SIM117
            with when(~_thread_setting_is(Object.known("autocast"), None)):
                return_(1)

        def check_arguments(total: Value) -> None:
            for position in loop(total):
                x = Object(Pointer.at(arguments, I64)[position])
                with when(~x.type.is_(tensor_class)), when(call_function("overrides", x.address, 0) != 0):
                    return_(1)

        for has_keywords in branches(keyword_names != 0):
            if has_keywords:
                special = operator.slot(operator_class, "special_keywords")
                for _, name in names.enumerated():
                    with when(call_function("PySet_Contains", special.address, name.address, returns=I32) != 0):
                        return_(1)
            check_arguments(count + names.length if has_keywords else count)


def define_routing(operator_class: type, tensor_class: type) -> None:
    _define_overrides(tensor_class)
    _define_needs_routing(operator_class, tensor_class)


def route_if_needed(operator_class: Any, operator: Value, arguments: Value, count: Value, keyword_names: Value) -> None:
    """Begin an entry: return what `Operator.route` does, unless the call may go straight to the definition."""
    with when(call_function("needs_routing", operator, arguments, count & COUNT_MASK, keyword_names) != 0):
        route = Object.made_by("PyMethod_New", Object.known(operator_class.route), operator)
        result = call_function("PyObject_Vectorcall", route.address, arguments, count, keyword_names)
        route.release()
        return_(result)


def entry_address(operator_class: Any, tensor_class: type) -> int:
    """Generate and load the vectorcall function that all operators start with."""

    def define_functions() -> None:
        define_routing(operator_class, tensor_class)
        with define("call_operator", 4, exported=True) as (operator, arguments, count, keyword_names):
            route_if_needed(operator_class, operator, arguments, count, keyword_names)
            definition = Object(operator).slot(operator_class, "definition")
            return_(call_function("PyObject_Vectorcall", definition.address, arguments, count, keyword_names))

    return load_functions(define_functions, ["call_operator"])[0]
