"""Where in the user's program an operator was called."""

from __future__ import annotations

import os
import sys
import sysconfig
import weakref
from types import FrameType
from typing import NamedTuple

import evenflame
from evenflame.nn import Module

_PACKAGE = os.path.dirname(evenflame.__file__) + os.sep
_COMMANDS = _PACKAGE + "_cli"  # The demo is a program like any other.
_HOUSEKEEPING = tuple(_PACKAGE + os.path.join(*path) for path in (("utils", "data", ""), ("nn", "init"), ("optim", "")))
_ONNX_NODES = _PACKAGE + os.path.join("onnx", "_evaluation.py")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_MODULE_CALL = Module._call_impl.__code__


class Place(NamedTuple):
    file: str
    line: int
    """The innermost outside evenflame."""
    module: str
    caller_file: str
    caller_line: int
    """The innermost in another file that is the user's own, if there is one."""


class _Owners(dict[str, str]):
    """Whose each file is: "evenflame", "library" or "user"."""

    def __missing__(self, file: str) -> str:
        if file.startswith(_PACKAGE):
            return self.setdefault(file, "user" if file.startswith(_COMMANDS) else "evenflame")
        # Python puts the script's folder first. What lies elsewhere was imported from the rest of the path.
        home = os.path.join(os.path.realpath(sys.path[0]), "")
        is_installed = "-packages" + os.sep in file or file.startswith((_STANDARD_LIBRARY, "<"))
        return self.setdefault(
            file, "user" if os.path.realpath(file).startswith(home) and not is_installed else "library"
        )


def is_housekeeping(of_new_memory: bool) -> bool:
    """Whether the values that are being read are no result.

    What a loader, initialiser or optimizer decides by them shows in later ones. An address may only be compared with
    others. Memory that no operator has written is mostly reached in order to fill it, from a file or by NumPy.
    """
    is_shown = False
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        if frame.f_code.co_filename.startswith(_HOUSEKEEPING) or frame.f_code.co_name == "data_ptr":
            return True
        is_shown = is_shown or frame.f_code.co_name in ("item", "tolist", "__repr__", "digest")
        frame = frame.f_back
    return of_new_memory and not is_shown


class Locator:
    def __init__(self) -> None:
        self._paths: weakref.WeakKeyDictionary[Module, dict[int, str]] = weakref.WeakKeyDictionary()
        self._owners = _Owners()

    def __call__(self) -> Place:
        frame: FrameType | None = sys._getframe(3)  # The recorder's own frames need no looking at.
        source, caller, node, calls = ("", 0), ("", 0), "", []
        while frame is not None:
            code = frame.f_code
            if code is _MODULE_CALL:
                calls.append(frame)
            elif (owner := self._owners[code.co_filename]) == "evenflame":
                if not node and code.co_filename == _ONNX_NODES:
                    node = f"at {frame.f_locals['node']}"
            elif not source[0]:
                source = code.co_filename, frame.f_lineno or 0
            elif owner == "user" and not caller[0] and code.co_filename != source[0]:
                caller = code.co_filename, frame.f_lineno or 0
            frame = frame.f_back
        module = self._path(calls[-1].f_locals["self"], calls[0].f_locals["self"]) if calls else ""
        return Place(*source, f"{module} {node}".strip(), *caller)

    def _path(self, root: Module, module: Module) -> str:
        if id(module) not in (paths := self._paths.get(root, {})):
            top = type(root).__name__
            paths = {id(x): f"{top}.{name} ({type(x).__name__})" if name else top for name, x in root.named_modules()}
            paths.setdefault(id(module), f"({type(module).__name__})")
            self._paths[root] = paths
        return paths[id(module)]
