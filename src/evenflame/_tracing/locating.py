"""Where in the user's program an operator was called."""

from __future__ import annotations

import os
import sys
import weakref
from types import FrameType

import evenflame
from evenflame.nn import Module

_PACKAGE = os.path.dirname(evenflame.__file__) + os.sep
_COMMANDS = _PACKAGE + "_cli"  # The demo is a program like any other.
_MODULE_CALL = Module._call_impl.__code__


class _UsersFiles(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        return self.setdefault(file, not file.startswith(_PACKAGE) or file.startswith(_COMMANDS))


class Locator:
    def __init__(self) -> None:
        self._paths: weakref.WeakKeyDictionary[Module, dict[int, str]] = weakref.WeakKeyDictionary()
        self._is_users = _UsersFiles()

    def __call__(self) -> tuple[str, int, str]:
        """The innermost file and line outside evenflame, and the path of the module that is running."""
        frame: FrameType | None = sys._getframe(4)  # The recorder's own frames need no looking at.
        is_users, calls, file, line = self._is_users, [], "", 0
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                calls.append(frame)
            elif not file and is_users[code.co_filename]:
                file, line = code.co_filename, frame.f_lineno or 0
            frame = frame.f_back
        return file, line, self._path(calls[-1].f_locals["self"], calls[0].f_locals["self"]) if calls else ""

    def _path(self, root: Module, module: Module) -> str:
        if id(module) not in (paths := self._paths.get(root, {})):
            top = type(root).__name__
            paths = {id(x): f"{top}.{name} ({type(x).__name__})" if name else top for name, x in root.named_modules()}
            paths.setdefault(id(module), f"({type(module).__name__})")
            self._paths[root] = paths
        return paths[id(module)]
