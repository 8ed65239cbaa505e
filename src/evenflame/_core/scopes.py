"""`with` blocks that change a thread's settings, and put them back even if Ctrl-C arrives as the block ends.

Python checks for signals when any Python function starts, `__exit__` too, so an `__exit__` written in Python can be
skipped. Gradients would then stay off for good. This one is generated code, which cannot be interrupted.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from evenflame._codegen.control import return_, when
from evenflame._codegen.cpython import Object, load_functions, return_known
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.vectorcall import NativeCallable, with_vectorcall
from evenflame._core.purity import pure


@with_vectorcall
class _NativeExit(NativeCallable):
    __slots__ = ()

    def __call__(self, scope: Scope, *exception: object) -> None:
        """Reached only while no scope has ever been opened, so there is nothing to put back."""


_exit = _NativeExit()


@pure
class Scope:
    """A context manager whose `__enter__` ends with a call of `_change`. It may be entered again while it is open."""

    __slots__ = ("_undo",)

    def __init__(self) -> None:
        self._undo: tuple[dict[str, Any], dict[str, Any], Any] | None = None
        """The settings, the values to put back in them, and the `_undo` from before."""

    def _change(self, current: dict[str, Any], changes: Mapping[str, Any]) -> None:
        if not _exit._entry:
            (_exit._entry,) = load_functions(_define_exit, ["exit_scope"])
        before = {}
        for name in changes:
            before[name] = current[name]
        # No call follows, so no signal is handled between this change and the start of the block.
        self._undo = current, before, self._undo
        current |= changes

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = _exit


def _define_exit() -> None:
    with define("exit_scope", 4, exported=True) as (_, arguments, _, _):
        scope = Object(Pointer.at(arguments, I64)[0])
        undo = scope.attribute("_undo")
        with when(~undo.is_(None)):
            failed = call_function("PyDict_Update", undo[0].address, undo[1].address, returns=I32)
            name = Object.known("_undo")
            failed |= call_function("PyObject_SetAttr", scope.address, name.address, undo[2].address, returns=I32)
            with when(failed != 0):
                undo.release()
                return_(0)
        undo.release()
        return_known(None)
