"""`with` blocks that put a `TorchFunctionMode` on the thread's stack.

As in `scopes.py`, the end of a block is generated code, so that Ctrl-C cannot skip it and leave the mode on.
"""

from __future__ import annotations

from typing import Any

from evenflame._codegen.control import loop, return_, when
from evenflame._codegen.cpython import Object, load_functions, return_known
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.vectorcall import NativeCallable, with_vectorcall
from evenflame._core.modes import modes

entered_modes: list[None] = []
"""An item for each mode or profile that any thread is in. While it is empty, operators skip the per-thread test."""


@with_vectorcall
class _NativeExit(NativeCallable):
    __slots__ = ()

    def __call__(self, manager: object, *exception: object) -> None:
        """Reached only while no mode has ever been entered, so there is none to take off."""


leave_mode: Any = _NativeExit()
"""An `__exit__` for a mode, or for the object that a mode names as its `_manager`."""


def enter_mode(mode: Any) -> None:
    if not leave_mode._entry:
        (leave_mode._entry,) = load_functions(_define_leave, ["leave_mode"])
    entered_modes.append(None)
    modes.function_modes += (mode,)


def _define_leave() -> None:
    with define("leave_mode", 4, exported=True) as (_, arguments, _, _):
        manager, name = Pointer.at(arguments, I64)[0], Object.known("function_modes")
        stack = Object.known(modes).attribute("function_modes")
        stack.release()  # `modes` still holds it.
        # Generators can end their blocks out of order, so the mode need not be on top.
        for depth in loop(stack.length):
            position = stack.length - 1 - depth
            own_manager = stack[position].attribute("_manager")
            own_manager.release()  # The mode still holds it.
            with when((stack[position].address == manager) | (own_manager.address == manager)):
                below = Object.made_by("PyTuple_GetSlice", stack, 0, position)
                above = Object.made_by("PyTuple_GetSlice", stack, position + 1, stack.length)
                rest = Object.made_by("PySequence_Concat", below, above)
                settings = Object.known(modes).address
                failed = call_function("PyObject_SetAttr", settings, name.address, rest.address, returns=I32)
                for made in (below, above, rest):
                    made.release()
                with when(failed != 0):
                    return_(0)
                Object.known(entered_modes.pop).call().release()
                return_known(None)
        return_known(None)
