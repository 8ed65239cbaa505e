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


class Locator:
    def __init__(self) -> None:
        self._paths: weakref.WeakKeyDictionary[Module, dict[int, str]] = weakref.WeakKeyDictionary()
        self._is_users: dict[str, bool] = {}

    def __call__(self) -> tuple[str, int, str]:
        """The innermost file and line outside evenflame, and the path of the module that is running."""
        frame: FrameType | None = sys._getframe(2)
        place, calls = None, []
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                calls.append(frame)
            elif place is None:
                if (is_users := self._is_users.get(file := code.co_filename)) is None:
                    is_users = self._is_users[file] = not file.startswith(_PACKAGE) or file.startswith(_COMMANDS)
                if is_users:
                    place = file, frame.f_lineno or 0
            frame = frame.f_back
        path = self._path(calls[-1].f_locals["self"], calls[0].f_locals["self"]) if calls else ""
        return (*(place or ("", 0)), path)

    def _path(self, root: Module, module: Module) -> str:
        if id(module) not in (paths := self._paths.get(root, {})):
            paths = {
                id(part): ".".join(filter(None, [type(root).__name__, name])) for name, part in root.named_modules()
            }
            paths.setdefault(id(module), "")
            self._paths[root] = paths
        return f"{paths[id(module)]} ({type(module).__name__})".lstrip()
